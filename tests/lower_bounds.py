"""Print the lower bounds in pyproject.toml as exact pins, which `make test-oldest` gives to pip."""

import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parent.parent / "pyproject.toml"


def pins() -> list[str]:
    project = tomllib.loads(PYPROJECT.read_text())["project"]
    extras = [needs for name, needs in project["optional-dependencies"].items() if name != "test"]
    requirements = [requirement for needs in (project["dependencies"], *extras) for requirement in needs]
    if unbounded := [requirement for requirement in requirements if ">=" not in requirement]:
        raise SystemExit(f"pyproject.toml gives no lower bound for {', '.join(unbounded)}")
    return [requirement.replace(">=", "==") for requirement in requirements]


if __name__ == "__main__":
    print("\n".join(pins()))
