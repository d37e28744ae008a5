"""Writes the tables of docs/ops.md from the kernel registry."""

from pathlib import Path

from fl_client.runtime.kernels import KERNELS
from fl_client.runtime.kernels.variables import REFERENCE_TWINS
from fl_client.runtime.readers.builtins import TRANSLATORS

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
MARKER = "<!-- `make docs` generates everything below this line. -->\n"


def tables() -> str:
    by_module: dict[str, set[str]] = {}
    for kernel in KERNELS.values():
        module = getattr(kernel.function, "__module__", "numpy").rpartition(".")[2]
        public = (name for name in kernel.names if not name.startswith("_"))
        by_module.setdefault("arithmetic" if module == "numpy" else module, set()).update(public)
    rows = [f"| `{module}` | {', '.join(sorted(names))} |" for module, names in sorted(by_module.items()) if names]
    lines = [
        *("", "## TFLite builtins", "", ", ".join(sorted(TRANSLATORS))),
        *("", "## TensorFlow and FCP ops", "", "| Module in `runtime/kernels` | Ops |", "|---|---|", *rows),
        *("", "## Ops on reference variables", "", ", ".join(sorted(REFERENCE_TWINS)), ""),
    ]
    return "\n".join(lines)


def page() -> str:
    return PAGE.read_text().partition(MARKER)[0] + MARKER + tables()


if __name__ == "__main__":
    PAGE.write_text(page())
