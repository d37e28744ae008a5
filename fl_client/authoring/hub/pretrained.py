"""A pretrained model together with its kind of input."""

from typing import Any

import attrs

from fl_client.authoring.hub.inputs import Inputs
from fl_client.authoring.hub.models import check_task, load_model
from fl_client.authoring.hub.pictures import Pictures
from fl_client.authoring.hub.settings import IMAGE_CLASSIFICATION, Settings
from fl_client.authoring.hub.source import fetch
from fl_client.authoring.hub.texts import Texts
from fl_client.common import progress
from fl_client.common.files import PathLike


@attrs.frozen
class Pretrained:
    module: Any
    inputs: Inputs

    @classmethod
    def load(cls, model: PathLike, settings: Settings) -> "Pretrained":
        source = fetch(model)
        progress.step("Reading the model")
        check_task(source, settings.task)
        if settings.task == IMAGE_CLASSIFICATION:
            pictures = Pictures(source)
            return cls(load_model(source, settings, None), pictures)
        texts = Texts(source, settings.max_length)
        return cls(load_model(source, settings, texts.pad_token_id), texts)
