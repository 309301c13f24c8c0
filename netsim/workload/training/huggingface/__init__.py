"""A transformer's settings from a Hugging Face `config.json`."""

from netsim.workload.training.huggingface.translation import from_config, is_config

__all__ = ["from_config", "is_config"]
