"""The sections `model` and `finetune` of a config, checked, and the stages that they give."""
