from .clinic import Clinic as Clinic
from .job import federated_job as federated_job
from .job import simulate as simulate
