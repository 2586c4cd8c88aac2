"""Giving a trained network new tasks without changing what it says about its own."""

from typing import Any

import torch

from monai_psscreen.errors import InputError
from monai_psscreen.networks import embed_descriptions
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


def extend_network(model: StoredModel, tasks: Tasks, *, text_encoder: str) -> Any:
    old = model.load_network()
    kept = model.tasks.num_outputs
    if tasks.num_outputs == kept:
        return old.train()
    # The model's embeddings may come from another encoder, even an unpublished one. The new tasks' embeddings
    # therefore get columns of their own, and with them their own part of the text projection.
    added = embed_descriptions(tasks.descriptions[kept:], text_encoder=text_encoder)
    embeddings = torch.block_diag(old.decoupling.text_embeddings, added)
    network = type(old)(**old.arguments | {"num_outputs": tasks.num_outputs, "text_width": embeddings.shape[1]})
    weights = network.state_dict()
    for key, value in old.state_dict().items():
        weights[key][tuple(slice(length) for length in value.shape)] = value
    network.decoupling.text_embeddings.copy_(embeddings)
    return network
