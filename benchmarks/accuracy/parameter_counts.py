"""Parameter counts of Hugging Face configs, against those of the models that `transformers` builds from them.

It needs PyTorch and transformers. Each type is tried with its whole default config, with only its `model_type`, and
with other sizes and nothing else. By default it tries the types that netsim knows.
"""

import warnings

from benchmarks.harness import command_line
from netsim.models.huggingface.config import NAMES, model_types
from netsim.support.errors import InputError
from netsim.support.settings import parse
from netsim.workload.training.spec import TrainingSpec

OTHER_SIZES = {"layers": 10, "hidden": 5120, "heads": 160, "experts": 12, "experts_per_token": 3}


def in_transformers(settings):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**settings))
    return sum(each.numel() for each in model.parameters())


def in_netsim(settings):
    spec = parse(TrainingSpec, {"kind": "training", "model": settings, "global_batch": 1})
    return spec.parameter_count(), spec.model.notes or []


def configs_of(model_type):
    from transformers import AutoConfig

    whole = AutoConfig.for_model(model_type).to_dict()
    other = {name: size for key, size in OTHER_SIZES.items() for name in NAMES[key] if name in whole}
    return {"whole": whole, "bare": {"model_type": model_type}, "other sizes": {"model_type": model_type, **other}}


def outcome(settings):
    """Return the error of netsim's count and its notes, or None and why there is nothing to compare."""
    try:
        expected = in_transformers(settings)
    except Exception as error:
        return None, f"transformers cannot build it ({type(error).__name__})"
    try:
        found, notes = in_netsim(settings)
    except InputError as error:
        return None, f"refused: {error}"
    return found / expected - 1, "; ".join(notes)


def main(types):
    import transformers

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    right, names = 0, types or [name for name in model_types() if name in transformers.CONFIG_MAPPING]
    print("| Type | Config | Error | Remarks |\n|---|---|---|---|")
    for name in names:
        outcomes = {form: outcome(settings) for form, settings in configs_of(name).items()}
        errors = [abs(error) for error, _ in outcomes.values() if error is not None]
        right += bool(errors) and max(errors) <= 0.01
        for form, (error, remark) in outcomes.items():
            if error is None or abs(error) > 0.005 or remark:
                print(f"| {name} | {form} | {'' if error is None else f'{error:+.2%}'} | {remark} |")
    print(f"{right} of {len(names)} types are within 1% in every form that could be compared")


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("types", metavar="MODEL_TYPE", nargs="*")
    main(parser.parse_args().types)
