"""A JSON Schema of experiments, read from the same declarations as their checks.

Pydantic's own schema describes settings once they are parsed, such as a size in bytes, and not as they are written.
Any key may be set from elsewhere by a dotted one, so none is required. What depends on several keys is left to a run.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, PlainValidator
from pydantic.fields import FieldInfo

from netsim import catalogue
from netsim.experiment.spec.plots import PlotSettings
from netsim.experiment.spec.run import RunSpec
from netsim.support.settings import WRITTEN_AS, Name
from netsim.support.units import Dimension
from netsim.topology.hardware.spec import Hardware

Schema = dict[str, Any]
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", Path: "string"}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_NOTHING, _TEXT_OR_NUMBER = {"type": "null"}, {"type": ["string", "number"]}
_FUNCTION = {"type": "string", "pattern": r"\.py:"}


def experiment_schema() -> Schema:
    """Return the schema of an experiment's file, in draft 7 of JSON Schema, which editors know best."""
    writer = _Writer()
    settings = writer.keys_of(RunSpec)
    deeper: dict[str, None] = {}
    for section, field in RunSpec.model_fields.items():
        for model in _models_in(field):
            for key, schema in writer.keys_of(model).items():
                choices = settings.setdefault(f"{section}.{key}", {"anyOf": []})["anyOf"]
                choices += [schema] if schema not in choices else []
                deeper[f"{section}.{key}"] = None
    deeper |= dict.fromkeys(
        key for key in RunSpec.model_fields if not any(each.startswith(f"{key}.") for each in deeper)
    )
    deep = f"^({'|'.join(map(re.escape, [*deeper, 'faults']))})\\.[^,]+$"
    for key, schema in settings.items():
        writer.definitions[key], settings[key] = schema, _reference(key)
    lists = {key: {"type": "array", "minItems": 1, "items": schema} for key, schema in settings.items()}
    writer.definitions["sweep"] = _or_nothing(_mapping(lists, {deep: {"type": "array"}, ",": {"type": "array"}}))
    case = settings | {"sweep": _reference("sweep")}
    plots, text = writer.of(PlotSettings), _or_nothing(writer.of(Name))
    own = {"name": text, "description": text, "plots": {"anyOf": [plots, {"type": "array", "items": plots}, _NOTHING]}}
    own["cases"] = _or_nothing({"type": "object", "additionalProperties": _or_nothing(_mapping(case, {deep: {}}))})
    about = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A netsim experiment"}
    return about | _mapping(own | case, {deep: {}}) | {"definitions": writer.definitions}


def schema_with_designs(study: type[BaseModel]) -> Schema:
    """Return the schema of experiments, which turns to that of a design for a file with `workloads` or `gpus`."""
    experiment, writer = experiment_schema(), _Writer()
    keys = writer.keys_of(Hardware) | writer.keys_of(study)
    keys["node"] = {"anyOf": [keys["node"], {"type": "array", "items": keys["node"]}]}
    keys["workloads"] = {"type": "array", "minItems": 1, "items": _reference("workload")}
    del keys["storage"]
    design = _mapping(keys, {f"^({'|'.join(keys)})\\.[^,]+$": {}}) | {"required": ["gpus", "radix", "workloads"]}
    about = {"$schema": experiment.pop("$schema"), "title": experiment.pop("title")}
    definitions = writer.definitions | experiment.pop("definitions")
    is_design = {"anyOf": [{"required": ["workloads"]}, {"required": ["gpus"]}]}
    return about | {"if": is_design, "then": design, "else": experiment, "definitions": definitions}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _or_nothing(schema: Schema) -> Schema:
    return {"anyOf": [schema, _NOTHING]} if schema else schema


def _quantity(dimension: Dimension) -> Schema:
    """Units have many spellings, so the schema asks only that there is one where it is needed."""
    if dimension.bare_unit:
        return {"anyOf": [{"type": "number", "minimum": 0}, {"type": "string", "pattern": r"^\s*[\d.]"}]}
    written = {"type": "string", "pattern": r"^\s*(0|[\d.].*[^\d\s.])\s*$"}
    return {"anyOf": [{"const": 0}, written], "description": f"Write it like {dimension.examples}."}


def _mapping(keys: Schema, patterns: Schema | None = None) -> Schema:
    return {"type": "object", "properties": keys, "patternProperties": patterns or {}, "additionalProperties": False}


def _written_as(metadata: list[Any]) -> dict[str, Any]:
    """Gather what some validators say of the forms that they take."""
    return {key: value for each in metadata for key, value in WRITTEN_AS.get(getattr(each, "func", None), {}).items()}


def _models_in(field: FieldInfo) -> list[type[BaseModel]]:
    if kinds := _written_as(field.metadata).get("kinds"):
        return list(kinds.values())
    inner = [get_args(each)[0] if get_origin(each) is Annotated else each for each in get_args(field.annotation)]
    return [
        each
        for each in (field.annotation, *inner)
        if isinstance(each, type) and issubclass(each, BaseModel) and get_origin(field.annotation) is not dict
    ]


class _Writer:
    """This turns annotations into schemas, and defines each model once."""

    def __init__(self) -> None:
        self.definitions: Schema = {}

    def keys_of(self, model: type[BaseModel]) -> Schema:
        """Return the schema of each of a model's keys. An empty value stands for the default."""
        return {
            key: _or_nothing(self.of(field.annotation, field.metadata))
            | ({"description": f"It is used only {field.description}."} if field.description else {})
            for key, field in model.model_fields.items()
        }

    def of(self, annotation: Any, metadata: Any = ()) -> Schema:
        """Return the schema of a type, as it may be written with these validators."""
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            return self.of(arguments[0], [*arguments[1:], *metadata])
        if name := _written_as(metadata).get("share_or"):
            written = {"type": "string", "pattern": r"^\s*[\d.]"}
            return {"anyOf": [{"type": "number", "exclusiveMinimum": 0, "maximum": 1}, {"const": name}, written]}
        if origin in (Union, UnionType):
            return {"anyOf": [self.of(each, metadata) for each in arguments if each is not type(None)]}
        metadata = [part for each in metadata for part in (each.metadata if isinstance(each, FieldInfo) else [each])]
        forms = _written_as(metadata)
        if "names" in forms:
            names = {"enum": list(forms["names"])}
            return {"anyOf": [names, _FUNCTION]} if forms.get("or_a_function") else names
        if key := forms.get("short_for"):
            return {"anyOf": [self._plain(annotation, metadata), self.keys_of(annotation)[key]]}
        if "or_a_list" in forms:
            keys = {"enum": list(forms["or_a_list"])}
            mapping = self._plain(annotation, metadata) | {"propertyNames": keys}
            return {"anyOf": [mapping, {"type": "array", "items": {"anyOf": [keys, mapping]}}]}
        if "dimension" in forms:
            return _quantity(forms["dimension"])
        converts = any(
            isinstance(each, BeforeValidator | PlainValidator) and each.func not in WRITTEN_AS for each in metadata
        )
        choices = [self._kind(name, model) for name, model in forms.get("kinds", {}).items()]
        if choices and converts:  # such as a Hugging Face config in place of a model
            choices.append({"type": "object", "not": {"required": ["kind"]}})
        choices = choices or [self._plain(annotation, metadata)]
        if section := forms.get("section") or {"TopologySpec": "topology", "WorkloadSpec": "workload"}.get(
            getattr(annotation, "__name__", "")
        ):
            choices += [{"enum": list(catalogue.entries(catalogue.SECTION_OF_KEY[section]))}, _TEXT_OR_NUMBER]
        elif converts:
            choices += [{"type": "string"} if annotation in (int, float) else _TEXT_OR_NUMBER]
            choices += [self.of(arguments[0])] if origin is list else []  # one entry needs no list
        return choices[0] if len(choices) == 1 else {"anyOf": choices}

    def _kind(self, name: str, model: type[BaseModel]) -> Schema:
        return {"allOf": [{"properties": {"kind": {"const": name}}}, self._plain(model, [])]}

    def _plain(self, annotation: Any, metadata: list[Any]) -> Schema:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin in (list, tuple):
            is_mixed = origin is tuple and Ellipsis not in arguments
            return {"type": "array", "items": list(map(self.of, arguments)) if is_mixed else self.of(arguments[0])}
        if origin in (dict, Mapping):
            return {"type": "object", "additionalProperties": _or_nothing(self.of(arguments[1]))}
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            if (name := f"{annotation.__module__}.{annotation.__name__}") not in self.definitions:
                self.definitions[name] = {}
                self.definitions[name] = self._model(annotation)
            return _reference(name)
        bounds = {word: getattr(each, key) for each in metadata for key, word in _BOUNDS.items() if hasattr(each, key)}
        return {"type": _TYPES[annotation], **bounds} if annotation in _TYPES else {}

    def _model(self, model: type[BaseModel]) -> Schema:
        keys, about = self.keys_of(model), {"description": (model.__doc__ or "").strip().partition("\n")[0]}
        if not getattr(model, "is_written_flat", False):
            return about | _mapping(keys)
        # A job is written as its workload, with a few more keys.
        own = {key: schema for key, schema in keys.items() if key != "workload"}
        kinds = _written_as(model.model_fields["workload"].metadata)["kinds"]
        flat = (_mapping(self.keys_of(each) | own | {"kind": {"const": name}}) for name, each in kinds.items())
        return about | {"anyOf": [_mapping(keys), *flat]}
