"""Write the cabs and the option reference from the declarations: `python -m pfb_airi.generate ROOT`."""

import sys
from pathlib import Path
from typing import Any

import yaml

from pfb_airi.commands import COMMANDS, FIGURES, FIGURES_LINE, Command
from pfb_airi.io.names import ANGLE, POLARISED, SHARED_KINDS
from pfb_airi.options.declare import Option, declared, flag

NOTICE = "Generated from pfb_airi/options by `make generate`. Do not edit."
_DTYPES = {"file": "File", "ms": "MS", "directory": "Directory", "output": "File", "prefix": "File"}
_IMAGE_NAMES = {"image": "restored", "image-pb": "restored-pb"}  # as in cult-cargo's WSClean cab


def _schema(command: Command, name: str, option: Option) -> dict[str, Any]:
    dtype = _DTYPES.get(option.kind, option.kind)
    if (command.name, name) == ("simulate", "ms"):
        dtype = "MS"
    schema: dict[str, Any] = {
        "info": option.help,
        "dtype": option.cab_type or (f"List[{dtype}]" if option.many else dtype),
    }
    if option.required:
        schema["required"] = True
    elif option.default is not None and option.may_be_file:
        schema["info"] += f" Default: {option.default}."
    elif option.default is not None:
        schema["default"] = option.default
    if option.choices:
        schema["choices"] = list(option.choices)
    if option.cab_name:
        schema["nom_de_guerre"] = flag(name)[2:]
    if option.cab_type:
        schema["policies"] = {"repeat": ","}
    if option.kind == "prefix":
        # No file has this name; its type makes a container mount the folder that it points into.
        access = "access_parent" if name == "initial_model" or command.name == "degrid" else "write_parent"
        schema |= {"must_exist": False, "skip_freshness_checks": True, "path_policies": {access: True}}
    elif option.kind == "output":
        schema |= {"must_exist": option.required, "path_policies": {"write_parent": True}}
    elif (command.name, name) == ("degrid", "ms"):
        schema["writable"] = True
    elif (command.name, name) == ("flux", "image"):  # its noise and its table are beside it
        schema["path_policies"] = {"write_parent": True}
    return schema


_BANDS = "[0-9][0-9][0-9][0-9]-"
_FIRST_STOKES = ("", "I-", "Q-", "U-")  # the tag of a run's first Stokes parameter
_POLARISED_KINDS = ("dirty", "model", "residual", "image")


def _name(ending: str) -> str:
    """Quoted, for Stimela's formulas."""
    return f"'{{current.prefix}}-{ending}.fits'"


def _first_of(endings: list[str], result: str = "{}") -> str:
    """A formula for the first of these names or patterns that exists, or else the first."""
    cases = [f"EXISTS({_name(ending)}), {result.format(_name(ending))}" for ending in endings]
    return f"=CASES({', '.join(cases)}, {result.format(_name(endings[0]))})"


def _file(info: str, endings: list[str], must_exist: bool = False) -> dict[str, Any]:
    return {"info": info, "dtype": "File", "implicit": _first_of(endings), "must_exist": must_exist}


def _files(info: str, patterns: list[str], must_exist: bool = False) -> dict[str, Any]:
    formula = _first_of(patterns, "GLOB({})")
    return {"info": info, "dtype": "List[File]", "implicit": formula, "must_exist": must_exist}


def _image_outputs(kind: str, always: bool) -> dict[str, Any]:
    """With several Stokes parameters, all but `q`, `u` and `v` are those of the first."""
    label, tags = _IMAGE_NAMES.get(kind, kind), ("",) if kind in SHARED_KINDS else _FIRST_STOKES

    def endings(*bands: str, tags: tuple[str, ...] = tags) -> list[str]:
        return [f"{band}{tag}{kind}" for tag in tags for band in bands]

    outputs = {
        "mfs": _file(f"The {label} image of all bands together.", endings("MFS-", "", "cube-"), always),
        "per-band": _files(
            f"The {label} image of each band, or their cube.", endings("", _BANDS, "cube-"), always
        ),
        "cube": _file(f"The {label} cube, of a run with --cube.", endings("cube-")),
    }
    if kind.removesuffix("-pb") in _POLARISED_KINDS:
        for letter in "QUV":
            info = f"The {label} image of Stokes {letter} in all bands, of a run with several parameters."
            outputs[letter.lower()] = _file(info, endings("MFS-", "", tags=(f"{letter}-",)))
    return {label: outputs}


def _products(command: Command) -> dict[str, Any]:
    outputs: dict[str, Any] = {}
    for kind in (*command.images, *command.occasional):
        if kind == "terms":
            patterns = [f"{band}{tag}terms" for tag in ("", "I-") for band in ("MFS-", "", _BANDS)]
            outputs[kind] = _files("The terms images, if the run has any.", patterns)
        else:
            outputs |= _image_outputs(kind, always=kind in command.images)
    if "image" in command.images:
        for label, tag in (("polarised-intensity", POLARISED), ("polarisation-angle", ANGLE)):
            info = f"The {label.replace('-', ' ')} in all bands together, of a run with Q and U."
            outputs[label] = _file(info, [f"MFS-{tag}-image", f"{tag}-image"])
    for ending in (*command.files, *command.occasional_files):
        file = {
            "info": f"PREFIX-{ending}.",
            "dtype": "File",
            "implicit": f"{{current.prefix}}-{ending}",
            "must_exist": ending in command.files,
        }
        outputs |= (
            {"summary": {"file": file}} if ending.endswith(".json") else {ending.partition(".")[0]: file}
        )
    for key in command.figures:
        outputs["summary"][flag(key)[2:]] = {
            "info": FIGURES[key][1],
            "dtype": FIGURES[key][0],
            "required": False,
        }
    return outputs


def cab(command: Command) -> dict[str, Any]:
    inputs: dict[str, Any] = {}
    outputs: dict[str, Any] = {}
    for name, option in declared(command.options).items():
        label = option.cab_name or flag(name)[2:]
        (outputs if option.kind == "output" else inputs)[label] = _schema(command, name, option)
        if option.may_be_file:
            inputs[f"{label}-file"] = {
                "info": f"A file for {label}. Given this way, its folder is mounted in a container.",
                "dtype": "File",
                "nom_de_guerre": label,
                "path_policies": {"access_parent": True},
            }
    definition: dict[str, Any] = {
        "info": command.help,
        "command": f"pfb-airi {command.name}",
        "policies": {
            "prefix": "--",
            "explicit_true": "true",
            "explicit_false": "false",
            "repeat": "repeat",
            "skip_implicits": True,
        },
        "inputs": inputs,
        "outputs": outputs | _products(command),
    }
    if command.figures:
        definition["management"] = {"wranglers": {f"^{FIGURES_LINE}(.*)": ["PARSE_JSON_OUTPUT_DICT"]}}
    return definition


def _yaml(content: dict[str, Any]) -> str:
    return f"# {NOTICE}\n" + yaml.safe_dump(content, sort_keys=False, width=110)


def reference() -> str:
    lines = [
        f"<!-- {NOTICE} -->",
        "# Options",
        "",
        "In Python, `--max-iterations 50` is `max_iterations=50`. In a cab it is `max-iterations: 50`, "
        "unless the table",
        "gives another name. A boolean is `--plain`, `--plain true` or `--plain false`.",
    ]
    for command in COMMANDS:
        lines += [
            "",
            f"## {command.name}",
            "",
            command.help,
            "",
            "| Option | Type | Default | Meaning |",
            "|---|---|---|---|",
        ]
        for name, option in declared(command.options).items():
            default = (
                "required"
                if option.required
                else ""
                if option.default is None
                else f"`{str(option.default).lower() if option.kind == 'bool' else option.default}`"
            )
            label = f"`{flag(name)}`" + (f" (cab: `{option.cab_name}`)" if option.cab_name else "")
            lines.append(
                f"| {label} | {', '.join(option.choices) or option.kind} | {default} | {option.help} |"
            )
    return "\n".join(lines) + "\n"


def generated_files() -> dict[str, str]:
    """The text of each generated file, by its path from the repository's root."""
    files = {
        f"cabs/{command.name}.yml": _yaml({"cabs": {f"pfb-airi.{command.name}": cab(command)}})
        for command in COMMANDS
    }
    everything = _yaml({"_include": [f"(pfb_airi.cabs){command.name}.yml" for command in COMMANDS]})
    return files | {"cabs/pfb-airi.yml": everything, "docs/options.md": reference()}


if __name__ == "__main__":
    for relative, text in generated_files().items():
        Path(sys.argv[1], relative).write_text(text, encoding="utf-8")
