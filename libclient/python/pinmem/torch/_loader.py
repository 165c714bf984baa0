"""PyTorch's DataLoader, with batches that are made in pinned memory.

Samplers, workers, seeds and errors are PyTorch's own. Accelerate builds a plain DataLoader from
this one's attributes, so the pinning travels in those: in the multiprocessing context, or without
workers in the collate_fn.
"""

import functools
import multiprocessing.context
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch.utils.data import Dataset, Sampler, get_worker_info
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter, _SingleProcessDataLoaderIter

from .. import _full
from .._full import WhenFull
from ._inbox import Inbox, Parcel
from ._memory import Fence, check_fence
from ._outbox import Outbox
from ._pass import Options, Pass

_T_co = TypeVar("_T_co", covariant=True)
_CONTEXT: Any = vars(torch.utils.data.DataLoader)["multiprocessing_context"]


def _work(outbox: Outbox, target: Callable[..., None], *arguments: Any) -> None:
    outbox.start()
    target(*arguments)


class _Context(multiprocessing.context.BaseContext):
    """The program's context, but that a worker which is given `collate_fn` gets an Outbox."""

    def __init__(self, loader: "DataLoader[Any]", inboxes: list[Inbox] | None = None) -> None:
        """With `inboxes`, which it adds to, the iterator has to open each Parcel."""
        self.given = _CONTEXT.fget(loader)
        self._collate, self._patience = loader.collate_fn, loader.timeout or None
        self._options = loader._options()
        # Those ahead and the loop's own, which has two for a moment.
        self._depth = (loader.prefetch_factor or 0) + (2 if loader.num_workers == 1 else 1)
        self._inboxes = inboxes

    def get_context(self, method: str | None = None) -> Any:
        return (self.given or torch.multiprocessing).get_context(method)

    def get_start_method(self, allow_none: bool = False) -> Any:
        return (self.given or torch.multiprocessing).get_start_method(allow_none)

    def Process(self, *, target: Any = None, args: Iterable[Any] = (), **more: Any) -> Any:
        make, args = (self.given or torch.multiprocessing).Process, tuple(args)
        # The last, since a data set can be its own collate_fn.
        place = max((i for i, each in enumerate(args) if each is self._collate), default=None)
        if place is None:
            return make(target=target, args=args, **more)
        shared = _passes.get(self) or _passes.setdefault(self, Pass(self._options))
        inbox = Inbox(shared, self._patience)
        outbox = inbox.connect(self._collate, self._depth, open_at_once=self._inboxes is None)
        args = (outbox, target, *args[:place], outbox, *args[place + 1 :])
        process = make(target=_work, args=args, **more)
        weakref.finalize(process, inbox.close).atexit = False
        if self._inboxes is not None:
            self._inboxes.append(inbox)
        return process


# Beside the contexts, which can be pickled and outlast their workers.
_passes: weakref.WeakValueDictionary[_Context, Pass] = weakref.WeakValueDictionary()


class _Pinning:
    """A collate_fn that pins its batches in the main process, and otherwise stands for `given`."""

    def __init__(self, given: Callable[[Any], Any], options: Options) -> None:
        vars(self).update(__wrapped__=given, _options=options, _pass=None)

    def __call__(self, samples: Any) -> Any:
        if get_worker_info() is not None:
            return self.__wrapped__(samples)
        if self._pass is None:
            vars(self)["_pass"] = Pass(self._options)
        return self._pass.collate(self.__wrapped__, samples)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Pinning, (self.__wrapped__, self._options)


class _Settings:
    """A loader as its iterator is to see it: with a few other values, and no thread that pins."""

    pin_memory = False

    def __init__(self, loader: "DataLoader[Any]", **values: Any) -> None:
        vars(self).update(values, _loader=loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class _PinnedIter(_MultiProcessingDataLoaderIter):  # type: ignore[misc]
    def __init__(self, loader: "DataLoader[Any]") -> None:
        self.inboxes: list[Inbox] = []
        settings: Any = _Settings(loader, multiprocessing_context=_Context(loader, self.inboxes))
        self._lasts = loader.persistent_workers
        super().__init__(settings)

    def __next__(self) -> Any:
        try:
            parcel: Parcel = super().__next__()
        except StopIteration:
            for inbox in () if self._lasts else self.inboxes:
                inbox.close()
            raise
        return parcel.open()


class DataLoader(torch.utils.data.DataLoader[_T_co]):  # type: ignore[misc]
    """torch.utils.data.DataLoader, whose batches arrive pinned whatever `pin_memory` says.

    Workers collate straight into memory that they share with this process. A batch stays valid for
    as long as it is referred to. `fence`, `when_full` and `inherit` are as for prefetch(), and the
    other arguments are PyTorch's.
    """

    def __init__(
        self,
        dataset: Dataset[_T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        fence: Fence | None = None,
        when_full: WhenFull | None = None,
        inherit: bool | None = None,
        **others: Any,
    ) -> None:
        # Lightning rebuilds a loader from its signature, and from attributes of the same names.
        check_fence(fence)
        self.fence = fence
        self.when_full = None if when_full is None else _full.check(when_full)
        self.inherit = inherit
        super().__init__(
            dataset=dataset,
            batch_size=batch_size,
            shuffle=shuffle,
            sampler=sampler,
            batch_sampler=batch_sampler,
            num_workers=num_workers,
            collate_fn=collate_fn,
            pin_memory=pin_memory,
            drop_last=drop_last,
            timeout=timeout,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            generator=generator,
            **others,
        )

    @property
    def multiprocessing_context(self) -> Any:
        """With workers, it pins the batches of any loader that gets it with this `collate_fn`."""
        return _Context(self) if self.num_workers else _CONTEXT.fget(self)

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        _CONTEXT.fset(self, context.given if isinstance(context, _Context) else context)

    @property
    def collate_fn(self) -> Any:
        """What was given, to all but Accelerate, which has no other way to pin without workers."""
        given, asker = vars(self)["collate_fn"], sys._getframe(1).f_globals.get("__name__")
        if asker == "accelerate.data_loader" and not self.num_workers:
            return _Pinning(given, self._options())
        return given

    @collate_fn.setter
    def collate_fn(self, given: Any) -> None:
        self.__dict__["collate_fn"] = given.__wrapped__ if isinstance(given, _Pinning) else given

    def _options(self) -> Options:
        return Options(self.fence, self.when_full, self.inherit)

    def _get_iterator(self) -> Any:
        if self.num_workers:
            self.check_worker_number_rationality()
            return _PinnedIter(self)
        shared = Pass(self._options())
        pinning = functools.partial(shared.collate, self.collate_fn)
        return _SingleProcessDataLoaderIter(_Settings(self, collate_fn=pinning))

    def __iter__(self) -> Any:
        if isinstance(self._iterator, _PinnedIter):
            for inbox in self._iterator.inboxes:
                inbox.resume()
        return super().__iter__()
