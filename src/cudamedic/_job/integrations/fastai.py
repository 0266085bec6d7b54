"""Lets a loader that only borrows torch's iterators, as fastai's does, be read like a DataLoader."""

from typing import Any

from torch.utils.data import ChainDataset, DataLoader


class _Borrower:
    """Its batches are made whole, out of the sampler's sight, as those of an iterable dataset are."""

    batch_sampler = None

    def __init__(self, loader: Any) -> None:
        self._true_loader = getattr(loader, "d", loader)  # fastai hands torch a stand-in
        self.dataset: Any = ChainDataset([])
        self.batch_size = getattr(self._true_loader, "bs", None)
        self.num_workers = loader.num_workers
        self.sampler = range(getattr(self._true_loader, "n", None) or 0)

    def __len__(self) -> int:
        return len(self._true_loader)


def as_data_loader(loader: Any) -> Any:
    return loader if isinstance(loader, DataLoader) else _Borrower(loader)
