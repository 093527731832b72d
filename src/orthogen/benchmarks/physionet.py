"""The ICU experiments on the open PhysioNet 2012 cohort."""

from dataclasses import dataclass

from orthogen.benchmarks.icu import IcuDataset, RealWorld, SemiSynthetic
from orthogen.readers.physionet import load_stays
from orthogen.readers.stays import Stays


@dataclass
class Physionet(IcuDataset):
    def stays(self) -> Stays:
        return load_stays()


@dataclass
class PhysionetSemi(Physionet, SemiSynthetic):
    """Appendix F.2 on the open cohort."""


@dataclass
class PhysionetReal(Physionet, RealWorld):
    """Appendix F.3 on the open cohort."""
