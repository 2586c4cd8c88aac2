"""Training one model across clinics that share no photos, on NVIDIA FLARE."""

from monai_psscreen.apps.federation.clinic import Clinic
from monai_psscreen.apps.federation.job import federated_job, simulate

__all__ = ["Clinic", "federated_job", "simulate"]
