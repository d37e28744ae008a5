"""Builds the files of a plan from a model and a recipe."""

from typing import Any

from fl_client import checkpoints
from fl_client.authoring import conversion, keras_model
from fl_client.authoring.client_graph import ClientBuilder
from fl_client.authoring.recipe import Recipe
from fl_client.authoring.server_graphs import server_plan
from fl_client.common.errors import FlClientError, InvalidArgumentError


def build_files(source: Any, recipe: Recipe) -> dict[str, bytes]:
    model = keras_model.load(source)
    try:
        builder = ClientBuilder(model, recipe)
        client = builder.build()
    except FlClientError:
        raise
    except Exception as error:
        raise InvalidArgumentError(
            f"The model cannot be traced with this loss and these metrics: {keras_model.summary(error)}"
        ) from error
    plan = conversion.client_plan(client.graph, client.phase)
    checkpoint = checkpoints.encode(builder.checkpoint)
    return {
        "plan.pb": plan.SerializeToString(deterministic=True),
        "checkpoint.ckp": checkpoint,
        "server_plan.pb": server_plan(builder, client, plan, recipe).SerializeToString(deterministic=True),
        "server_state.ckp": checkpoint,
    }
