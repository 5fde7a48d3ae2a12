"""Profiles: how many samples a trial takes, fixed before it starts."""

import math
from typing import Literal

from chiptrial.spec.base import Spec
from chiptrial.spec.workload.gates import Gates, Slo

ProfileName = Literal["smoke", "quick", "standard", "rigorous"]


class Profile(Spec):
    name: ProfileName
    starts: int  # fresh starts of the replicas, each with all of its runs
    capacity_trials: int
    capacity_trial_s: float
    normal_requests: int
    peak_requests: int
    survivor_requests: int
    min_run_s: float
    warmup_s: float
    min_confidence: float = 0

    @property
    def by_point_estimates(self) -> bool:
        return self.name == "smoke"

    @property
    def longest_run_s(self) -> float:
        """A slow server is sent fewer than the counts above, unless its gates need more."""
        return 30 if self.name == "quick" else math.inf

    def slo(self, gates: Gates) -> Slo:
        confidence = max(gates.confidence, self.min_confidence)
        return gates.slo.model_copy(update={"confidence": confidence})


PROFILES: dict[str, Profile] = {
    profile.name: profile
    for profile in (
        Profile(
            name="smoke", starts=1, capacity_trials=3, capacity_trial_s=2, normal_requests=20,
            peak_requests=40, survivor_requests=30, min_run_s=1, warmup_s=0.3,
        ),
        Profile(
            name="quick", starts=1, capacity_trials=4, capacity_trial_s=12, normal_requests=100,
            peak_requests=270, survivor_requests=200, min_run_s=5, warmup_s=1,
        ),
        Profile(
            name="standard", starts=3, capacity_trials=6, capacity_trial_s=30, normal_requests=500,
            peak_requests=1000, survivor_requests=500, min_run_s=30, warmup_s=3,
        ),
        Profile(
            name="rigorous", starts=3, capacity_trials=6, capacity_trial_s=600,
            normal_requests=2000, peak_requests=5000, survivor_requests=2000, min_run_s=600,
            warmup_s=10, min_confidence=0.99,
        ),
    )
}  # fmt: skip
