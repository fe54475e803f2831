"""The settings that each engine runs with. A peer gets several where the best depends on the case or the CPU."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from checkpoints import peer_file
from worker import Contender

ENGINES = ["samebits", "llama.cpp", "openvino", "ctranslate2"]
PRECISIONS = ["16-bit", "int8", "int4"]
GGUF_TYPES = {"16-bit": ["BF16", "F16"], "int8": ["Q8_0"], "int4": ["Q4_0"]}
SHARED_TYPES = ["Q4_K_M", "Q8_0"]  # as a precision: samebits opens llama.cpp's file
# llama.cpp's default waits for a match of 12 tokens, which a short reply seldom has.
SHORT_NGRAMS = ["--spec-ngram-simple-size-n", "3", "--spec-ngram-simple-size-m", "4"]

# Labels of samebits' runs, which the report pairs up.
PLAIN, AUTO, SAMPLED, GIVEN_DRAFTER = "draft=None", "draft=auto", "draft=auto, temperature 0.7", "given drafter"
BF16 = "quantize=bf16"  # rounds activations as the peers do, and so is another model


@dataclass(frozen=True)
class Lineup:
    """Everything that is compared in one table."""

    model: str
    precision: str
    models: Path | None
    llama_cpp_bin: Path | None
    drafting: bool
    draft_model: str | None

    def contenders(self, engines: list[str]) -> list[Contender]:
        sources = dict(zip(ENGINES, [self.samebits, self.llama_cpp, self.openvino, self.ctranslate2], strict=True))
        return [Contender(engine, *choice) for engine in ENGINES if engine in engines for choice in sources[engine]()]

    def file(self, kind: str, model: str | None = None) -> str:
        if self.models is None:
            raise SystemExit("the peers need --models, the folder that prepare.py wrote")
        path = peer_file(self.models, model or self.model, kind)
        if not path.exists():
            raise SystemExit(f"{path} is missing: run prepare.py")
        return str(path)

    def samebits(self) -> Iterator[tuple[str, dict]]:
        plain = {"model": self.model, "quantize": None if self.precision == "16-bit" else self.precision}
        if self.precision in SHARED_TYPES:
            plain = {"model": self.file(f"{self.precision}.gguf"), "quantize": None}
        yield PLAIN, plain
        if self.drafting:
            yield AUTO, {**plain, "draft": "auto"}
            yield SAMPLED, {**plain, "draft": "auto", "temperature": 0.7}
        if self.precision == "16-bit":
            yield BF16, {**plain, "quantize": "bf16", "draft": "auto" if self.drafting else None}
        if self.draft_model:
            yield GIVEN_DRAFTER, {**plain, "draft": self.draft_model}

    def llama_cpp(self) -> Iterator[tuple[str, dict]]:
        if self.llama_cpp_bin is None:
            raise SystemExit("llama.cpp needs --llama-cpp-bin, the folder with llama-server")

        def settings(kind: str, *options: str) -> dict:
            server = str(self.llama_cpp_bin / "llama-server")
            return {"server": server, "file": self.file(f"{kind}.gguf"), "options": options}

        kinds = GGUF_TYPES.get(self.precision, [self.precision])
        if not self.drafting:
            for kind, flash in product(kinds, ["on", "off"]):
                yield f"{kind}, flash attention {flash}", settings(kind, "-fa", flash)
            return

        def drafter(file: str) -> list[str]:
            return ["--spec-type", "draft-simple,ngram-mod", "-md", file, "--spec-draft-n-max", "3"]

        drafts = {"plain": [], "n-grams": ["--spec-type", "ngram-simple", *SHORT_NGRAMS]}
        if self.precision == "16-bit":
            drafts["own Q4_0"] = drafter(self.file("Q4_0.gguf"))
        if self.draft_model:
            for kind in ["Q8_0", "Q4_0"]:
                drafts[f"{GIVEN_DRAFTER} as {kind}"] = drafter(self.file(f"{kind}.gguf", self.draft_model))
        for name, options in drafts.items():
            yield f"{kinds[0]}, {name}", settings(kinds[0], "-fa", "on", *options)

    def openvino(self) -> Iterator[tuple[str, dict]]:
        folder = self.file(f"openvino-{self.precision}")
        plain = {"folder": folder, "properties": {}}
        yield "default", plain
        if self.drafting:
            yield "prompt lookup", {**plain, "lookup": True}
        elif self.precision != "16-bit":
            # Where the default is bfloat16, this hint lets it quantise activations and use integer instructions.
            yield "f32 hint", {**plain, "properties": {"INFERENCE_PRECISION_HINT": "f32"}}
        if self.draft_model:
            yield GIVEN_DRAFTER, {**plain, "drafter": self.file("openvino-int8", self.draft_model)}

    def ctranslate2(self) -> Iterator[tuple[str, dict]]:
        # On a CPU it has neither 16-bit floats nor 4-bit weights, and it has no drafting.
        if self.precision == "int8":
            folder = self.file("ctranslate2-int8")
            yield "default", {"folder": folder, "environment": {}}
            if not self.drafting and "avx512bw" in Path("/proc/cpuinfo").read_text():
                yield "AVX-512", {"folder": folder, "environment": {"CT2_FORCE_CPU_ISA": "AVX512"}}
