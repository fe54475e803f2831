"""Options that several benchmarks have."""

import argparse
import os
from pathlib import Path

import psutil


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_timing_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--threads", type=positive, default=min(psutil.cpu_count(False), len(os.sched_getaffinity(0))))


def add_peer_arguments(parser: argparse.ArgumentParser, required: bool = False) -> None:
    parser.add_argument("--models", type=Path, required=required, help="folder that prepare.py wrote")
    parser.add_argument("--llama-cpp-bin", type=Path, required=required, help="folder with llama.cpp's programs")
