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
_LINEAR = {"polarised-intensity": f"{POLARISED}-image", "polarisation-angle": f"{ANGLE}-image"}


def _name(ending: str) -> str:
    """Quoted, for Stimela's formulas."""
    return f"'{{current.prefix}}-{ending}.fits'"


def _output(info: str, *endings: str, many: bool = False) -> dict[str, Any]:
    """The first of these names or patterns that exists, or else the last.

    Stimela takes about 50 ms to parse each name of a formula, so they are kept few.
    """
    *tried, last = map(_name, endings)
    result = "GLOB({})".format if many else str
    cases = [*(f"EXISTS({name}), {result(name)}" for name in tried), result(last)]
    implicit = f"=CASES({', '.join(cases)})" if tried else last.strip("'")
    return {
        "info": info,
        "dtype": "List[File]" if many else "File",
        "implicit": implicit,
        "must_exist": False,
    }


def _image_outputs(kind: str, label: str) -> dict[str, Any]:
    tagged = [] if kind in SHARED_KINDS else [f"MFS-I-{kind}", f"I-{kind}"]
    outputs = {
        "mfs": _output(f"The {label} image of all bands together.", f"MFS-{kind}", *tagged, kind),
        "per-band": _output(f"The {label} image of each band.", kind, f"{_BANDS}{kind}", many=True),
        "cube": _output(f"The {label} cube, of a run with --cube.", f"cube-{kind}"),
    }
    if kind in ("model", "image"):
        info = f"The {label} image of each of several Stokes parameters, in all bands together."
        outputs["per-stokes"] = _output(info, f"MFS-[IQUV]-{kind}", f"[IQUV]-{kind}", many=True)
    return outputs


def _products(command: Command) -> dict[str, Any]:
    outputs: dict[str, Any] = {}
    for kind in command.images:
        label = _IMAGE_NAMES.get(kind, kind)
        outputs[label] = _image_outputs(kind, label)
    occasional = {_IMAGE_NAMES.get(kind, kind): kind for kind in command.occasional}
    for label, kind in (occasional | _LINEAR if "image" in command.images else occasional).items():
        info = f"The {label} image of all bands together, if the run has one."
        outputs[label] = _output(info, f"MFS-{kind}", kind)
    if "terms" in outputs:
        info = "The terms images, if the run has any."
        outputs["terms"] = _output(info, "MFS-terms", "terms", f"{_BANDS}terms", many=True)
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


def wsclean_cab() -> dict[str, Any]:
    """It takes its parameters and its outputs from cult-cargo's WSClean cab, so that they are the same."""
    definition = {
        "info": "Run a step that was written for cult-cargo's WSClean cab, with AIRI in place of CLEAN.",
        "command": "pfb-airi wsclean",
        "dynamic_schema": "cultcargo.genesis.wsclean.make_stimela_schema",
        "defaults": {"column": "DATA"},
        "policies": {"positional": False, "prefix": "-", "replace": {"_": "-"}},
        "inputs": {
            "_use": "lib.params.wsclean.base-inputs",
            "multi": {
                name: {"dtype": "bool", "category": "Obscure", "policies": {"skip": True}}
                for name in ("chan", "pol", "interval")
            },
        },
        "outputs": {"_use": "lib.params.wsclean.base-outputs"},
    }
    return {
        "_include": ["(cultcargo.genesis.wsclean)wsclean-base.yml"],
        "cabs": {"pfb-airi.wsclean": definition},
    }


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
    files["cabs/wsclean.yml"] = _yaml(wsclean_cab())
    everything = _yaml({"_include": [f"(pfb_airi.cabs){Path(name).name}" for name in files]})
    return files | {"cabs/pfb-airi.yml": everything, "docs/options.md": reference()}


if __name__ == "__main__":
    for relative, text in generated_files().items():
        Path(sys.argv[1], relative).write_text(text, encoding="utf-8")
