"""Builds the files of a plan from a front end and a recipe."""

from fl_client import checkpoints
from fl_client.authoring import conversion
from fl_client.authoring.client_graph import client_graph
from fl_client.authoring.front_end import FrontEnd
from fl_client.authoring.recipe import Recipe
from fl_client.authoring.server_graphs import first_state, server_plan
from fl_client.plan.embedded import serialize_plan


def build_files(front_end: FrontEnd, recipe: Recipe) -> dict[str, bytes]:
    client = client_graph(front_end, recipe)
    plan = conversion.client_plan(client.graph, client.phase)
    checkpoint = checkpoints.encode(client.checkpoint)
    return {
        "plan.pb": serialize_plan(plan),
        "checkpoint.ckp": checkpoint,
        "server_plan.pb": serialize_plan(server_plan(front_end, client, plan, recipe)),
        "server_state.ckp": checkpoints.encode(first_state(front_end, client, recipe)),
    }
