"""The linear probe: logistic regression on frozen features."""

from monai_psscreen.methods.mask_method import LabelsOnly

__all__ = ["Probe"]


class Probe(LabelsOnly):
    """Cross entropy on the known labels, for a :class:`ProbeNet`. ``weight_decay`` is its L2 penalty."""
