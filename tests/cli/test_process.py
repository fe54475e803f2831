"""What only a real process shows: its imports, pipes and encodings."""

import json
import os
import subprocess
import sys

import samebits

COMMAND = [sys.executable, "-m", "samebits"]


def test_version(cli):
    assert cli("--version") == (0, f"samebits {samebits.__version__}\n", "")


def test_help_imports_nothing_heavy():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "samebits", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "verify" in ran.stdout and "typer" in imported
    assert not imported & {"numpy", "llvmlite", "tokenizers", "huggingface_hub", "jinja2"}


def test_pipes_are_utf8_whatever_the_locale(checkpoint, api):
    ran = subprocess.run(
        [*COMMAND, "score", "-m", checkpoint, "--json"],
        input="é日\r\n".encode(),
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert json.loads(ran.stdout)["digest"] == api.score("é日").digest and "日".encode() in ran.stdout


def test_a_closed_pipe_is_quiet(checkpoint, api):
    reader, writer = os.pipe()
    os.close(reader)
    ran = subprocess.run([*COMMAND, "generate", "x", "-m", checkpoint], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert ran.returncode == 141
    assert [line for line in ran.stderr.splitlines() if not line.startswith(b"Compiling")] == []
