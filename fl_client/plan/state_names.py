"""What build-plan's plans call the tensors of a checkpoint and of a server's state."""

WEIGHT_PREFIX = "model/"
"""Before the position of a weight that has no name of its own."""
ROUND = "round"
"""In the state: how many rounds have changed the model. Clients get it if their rate or their order follows it."""
CLIP_NORM = "clip_norm"
"""With adaptive clipping, in the state and the clients' checkpoint."""
DIGEST = "frozen_digest"
"""In the server's state, which is of no use with other frozen weights than those that it was trained on."""


def is_free_name(name: str) -> bool:
    """Whether the recipe leaves this name in a state to a module."""
    return name not in (ROUND, CLIP_NORM, DIGEST) and "/" not in name


def is_weight(name: str) -> bool:
    return name.startswith(WEIGHT_PREFIX) or is_free_name(name)
