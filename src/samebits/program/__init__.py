"""A model as a flat list of ops over named buffers. Families build Programs and backends run them."""

from samebits.program.builder import ProgramBuilder
from samebits.program.ops import Program, Rotation

__all__ = ["Program", "ProgramBuilder", "Rotation"]
