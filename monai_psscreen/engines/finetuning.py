"""Giving a trained network new tasks without changing what it says about its own."""

from typing import Any

import torch

from monai_psscreen.errors import InputError
from monai_psscreen.networks import PerTaskNet, PSScreenNet, RobustNet, embed_descriptions
from monai_psscreen.settings import TrainingSettings
from monai_psscreen.store import StoredModel
from monai_psscreen.tasks import Tasks


def check_same_grades(model_tasks: Tasks, data_tasks: Tasks) -> None:
    for name, task in model_tasks.items():
        if name in data_tasks and data_tasks[name].num_classes != task.num_classes:
            raise InputError(
                f"The model has {task.num_classes} classes for {name}, and the datasets file "
                f"{data_tasks[name].num_classes}. Give the task the same grades, or another name."
            )


def merged_tasks(kept: Tasks, labelled: Tasks) -> Tasks:
    """The model's tasks in their places, then the new ones."""
    check_same_grades(kept, labelled)
    return Tasks([*kept.values(), *(task for name, task in labelled.items() if name not in kept)])


def output_arguments(network_class: type, tasks: Tasks) -> dict[str, Any]:
    by_task = {"task_outputs": [task.num_outputs for task in tasks.values()]}
    if issubclass(network_class, RobustNet):
        return by_task | {"normal_output": tasks.normal_output, "disease_outputs": tasks.disease_outputs}
    return by_task if issubclass(network_class, PerTaskNet) else {"num_outputs": tasks.num_outputs}


def extend_network(model: StoredModel, tasks: Tasks, *, name: str, settings: TrainingSettings) -> Any:
    if model._info.network.name != name:
        raise InputError(
            f"finetune: {model.bundle_root} holds a {model._info.network.name}, and these configs train a {name}. "
            f"Use the configs of its method, {model._info.origin.get('method')}."
        )
    old = model.load_network()
    kept = model.tasks.num_outputs
    if tasks.num_outputs == kept:
        return old.train()
    arguments = old.arguments | output_arguments(type(old), tasks)
    weights = old.state_dict()
    if isinstance(old, PSScreenNet):
        # The model's embeddings may come from another encoder, even an unpublished one. The new tasks' embeddings
        # therefore get columns of their own, and with them their own part of the text projection.
        added = embed_descriptions(
            tasks.descriptions[kept:], text_encoder=settings.text_encoder, centred=settings.text_embeddings == "centred"
        )
        weights["decoupling.text_embeddings"] = embeddings = torch.block_diag(old.decoupling.text_embeddings, added)
        arguments["text_width"] = embeddings.shape[1]
    elif isinstance(old, PerTaskNet):  # a new task needs a whole new backbone
        arguments["pretrained"] = settings.pretrained
    network = type(old)(**arguments)
    extended = network.state_dict()
    for key, value in weights.items():
        extended[key][tuple(slice(length) for length in value.shape)] = value
    return network
