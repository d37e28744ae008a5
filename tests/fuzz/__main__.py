"""Fuzzes one target with atheris: python -m tests.fuzz TARGET CORPUS_FOLDER [libFuzzer's flags]."""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["fl_client"]):
    from tests.fuzz.targets import TARGETS

if len(sys.argv) < 3 or sys.argv[1] not in TARGETS:
    sys.exit(f"{__doc__}\nThe targets: {', '.join(TARGETS)}")
target, corpus = TARGETS[sys.argv[1]], Path(sys.argv[2])
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(target.seeds()):
    (corpus / f"seed-{number}").write_bytes(seed)
caps = ["-timeout=10", "-rss_limit_mb=2048", "-max_total_time=120", f"-artifact_prefix={corpus}-"]
atheris.Setup([sys.argv[0], str(corpus), *caps, *sys.argv[3:]], target)
atheris.Fuzz()
