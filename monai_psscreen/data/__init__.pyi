from .collection import Collection as Collection
from .collection import read_datasets as read_datasets
from .dataset import PhotoDataset as PhotoDataset
from .dataset import photo_loader as photo_loader
from .folder_dataset import FolderDataset as FolderDataset
from .records import Problem as Problem
from .records import Record as Record
from .sampler import MultiDatasetBatchSampler as MultiDatasetBatchSampler
