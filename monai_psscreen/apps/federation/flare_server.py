"""The part that NVIDIA FLARE runs on its server. A job carries this file, so the server needs only FLARE."""

from typing import Any

from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.aggregators.model_aggregator import ModelAggregator
from nvflare.app_common.aggregators.weighted_aggregation_helper import WeightedAggregationHelper

from monai_psscreen.apps.federation.traits import disagreement


class DifferenceAggregator(ModelAggregator):
    """Adds up the rounds' differences. Each is a mean over the clinics that send it, weighted by their photos.

    The server has no network, so it hands out how far the weights have moved from the clinics' common start.
    """

    def __init__(self) -> None:
        super().__init__()
        self._moved: dict[str, Any] = {}
        self._results: list[FLModel] = []

    def reset_stats(self) -> None:
        self._results = []

    def accept_model(self, model: FLModel) -> None:
        self._results.append(model)  # FLARE would pass over an error raised here, and go on without that clinic.

    def aggregate_model(self) -> FLModel:
        mean, clinics = WeightedAggregationHelper(), [result.meta for result in self._results]
        for result, clinic in zip(self._results, clinics, strict=True):
            reason = disagreement(clinics[0]["traits"], clinic["traits"])
            if reason:
                raise ValueError(f"The clinics {clinics[0]['client_name']} and {clinic['client_name']} {reason}")
            mean.add(result.params, clinic["photos"], clinic["client_name"], result.current_round)
        for name, difference in mean.get_result().items():
            self._moved[name] = self._moved.get(name, 0) + difference
        return FLModel(params=dict(self._moved), meta={"photos": sum(clinic["photos"] for clinic in clinics)})
