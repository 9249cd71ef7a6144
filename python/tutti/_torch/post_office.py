"""Sends and receives with tags and from any rank, which the library's own transfers lack.

A send posts a note with its tag, and the receiving rank matches that to a receive. A small tensor
travels in the note. For a large one the receiver answers "go", and both use a channel.
"""

import collections
import contextlib
import ctypes
import enum
import itertools
import struct
import threading
from typing import NamedTuple

from torch import Tensor

from tutti._elements import conflict_of
from tutti._errors import RemoteError, TimedOutError, TuttiError, UsageError
from tutti._handle import Handle
from tutti._library import IN_PROGRESS, MAX_NOTE_BYTES, library
from tutti._torch.channel import Channel
from tutti._torch.tensors import as_copied, readable, write_back
from tutti._torch.work import PendingWork

_HEADER = struct.Struct("<BqQQB")  # The kind, tag, serial number of the send, bytes and type.
_MAX_ENCLOSED_BYTES = MAX_NOTE_BYTES - _HEADER.size


class _Kind(enum.IntEnum):
    OFFER = 0
    TAKEN = 1
    GO = 2  # The first one for a channel encloses its id.
    REFUSED = 3  # It holds the size and type of the receiver's tensor.
    CLOSING = 4  # To this rank itself.


class _Note(NamedTuple):
    peer: int
    kind: int
    tag: int
    serial: int
    nbytes: int
    type: int
    enclosure: bytes


class Transfer(PendingWork):
    def __init__(self, office: "PostOffice", tensor: Tensor, peer: int | None, tag: int) -> None:
        super().__init__([tensor])
        self.peer = peer
        self.tag = tag
        self.plain = readable(tensor)  # A message may fill only the start of a receive's tensor.
        self.type = as_copied(tensor)[1]
        self._office = office

    def end(self, error: Exception | None = None) -> None:
        self.finish(error)
        self.announce()

    def announce(self) -> None:
        if self._future is None:
            return super().announce()
        # A callback may wait for another transfer, which needs the thread that ended this one.
        threading.Thread(target=super().announce, name="tutti-callbacks", daemon=True).start()

    def _wait(self, seconds: float | None) -> None:
        try:
            super()._wait(seconds or self._office.timeout)
        except BaseException as error:
            self._office.withdraw(self, error)
            raise

    def _timed_out(self, seconds: float) -> TimedOutError:
        other = "any rank" if self.peer is None else f"rank {self.peer}"
        text = f"timed out after {seconds:g} s in a transfer with {other} (tag {self.tag})"
        return TimedOutError(text, rank=self.peer)


class PostOffice:
    def __init__(self, handle: Handle, timeout: float | None) -> None:
        self.timeout = timeout
        self._handle = handle
        self._thread = threading.Thread(target=self._serve, name="tutti-transfers", daemon=True)
        self._serials = itertools.count()

        self._lock = threading.RLock()  # Guards the rest.
        self._sends: dict[int, Transfer] = {}
        # Both by tag, and oldest first.
        self._receives: dict[int, list[Transfer]] = collections.defaultdict(list)
        self._offers: dict[int, list[_Note]] = collections.defaultdict(list)
        self._channels: dict[
            tuple[int, bool], Channel
        ] = {}  # By peer, and whether this rank sends.
        self._departed: set[int] = set()
        self._error: Exception | None = None

    def send(self, tensor: Tensor, peer: int, tag: int) -> Transfer:
        send = Transfer(self, tensor, peer, tag)
        size = send.plain.nbytes
        is_enclosed = 0 < size <= _MAX_ENCLOSED_BYTES
        enclosure = ctypes.string_at(send.plain.data_ptr(), size) if is_enclosed else b""
        self._open()
        with self._lock:
            if not self._end_if_hopeless(send):
                serial = next(self._serials)
                self._post(_Note(peer, _Kind.OFFER, tag, serial, size, send.type, enclosure))
                self._sends[serial] = send
        return send

    def receive(self, tensor: Tensor, peer: int | None, tag: int) -> Transfer:
        receive = Transfer(self, tensor, peer, tag)
        self._open()
        with self._lock:
            offer = next((o for o in self._offers.get(tag, ()) if peer in (None, o.peer)), None)
            if offer is not None and self._error is None:
                _remove(self._offers, tag, offer)
                self._accept(offer, receive)
            elif not self._end_if_hopeless(receive):
                self._receives[tag].append(receive)
        return receive

    def withdraw(self, receive: Transfer, cause: BaseException) -> None:
        """A receive that nobody waits for any more must not take a later message."""
        with self._lock:
            if receive in self._receives.get(receive.tag, ()):
                _remove(self._receives, receive.tag, receive)
                interrupted = UsageError(f"the receive was ended by {type(cause).__name__}")
                receive.end(cause if isinstance(cause, TuttiError) else interrupted)

    def stop(self, seconds: float) -> None:
        if self._thread.is_alive():
            with contextlib.suppress(TuttiError):  # A fault or an abort ends the thread too.
                self._post(_Note(self._handle.rank, _Kind.CLOSING, 0, 0, 0, 0, b""))
            self._thread.join(seconds)
        for channel in list(self._channels.values()):
            channel.close(seconds)

    def _open(self) -> None:
        if self._handle.ending is not None:
            raise self._handle.ended_error()
        if self._thread.ident is None:
            with self._lock:
                if self._thread.ident is None:
                    self._thread.start()

    def _post(self, note: _Note) -> None:
        data = _HEADER.pack(*note[1:-1]) + note.enclosure
        post = library().tuttiCommPostNote
        self._handle.check(post(self._handle.pointer, note.peer, data, len(data)))

    def _serve(self) -> None:
        room = ctypes.create_string_buffer(MAX_NOTE_BYTES)
        peer, size = ctypes.c_int(), ctypes.c_size_t()
        results = ctypes.byref(peer), room, ctypes.byref(size)
        while self._error is None:
            code = library().tuttiCommTakeNote(self._handle.pointer, 1000, *results)
            if code == IN_PROGRESS:
                continue
            with self._lock:
                try:
                    self._handle.check(code)
                    self._read(peer.value, memoryview(room)[: size.value])
                except Exception as error:
                    self._error = error
                    self._end_hopeless_transfers()

    def _read(self, peer: int, data: memoryview) -> None:
        if not data:
            self._departed.add(peer)
            return self._end_hopeless_transfers()
        note = _Note._make((peer, *_HEADER.unpack_from(data), bytes(data[_HEADER.size :])))
        if note.kind == _Kind.CLOSING:
            raise UsageError("the process group has been destroyed")
        if note.kind != _Kind.OFFER:
            return self._conclude(self._sends.pop(note.serial), note)
        receive = next(
            (r for r in self._receives.get(note.tag, ()) if r.peer in (None, peer)), None
        )
        if receive is None:
            return self._offers[note.tag].append(note)
        _remove(self._receives, note.tag, receive)
        self._accept(note, receive)

    def _accept(self, offer: _Note, receive: Transfer) -> None:
        receive.peer, plain = offer.peer, receive.plain
        try:
            if offer.nbytes > plain.nbytes or conflict_of(offer.type, receive.type):
                room = plain.nbytes, receive.type
                self._post(_Note(offer.peer, _Kind.REFUSED, offer.tag, offer.serial, *room, b""))
                raise _mismatch(offer.peer, self._handle.rank, (offer.nbytes, offer.type), room)
            if offer.nbytes > _MAX_ENCLOSED_BYTES:
                return self._receive_by_channel(offer, receive)
            self._post(offer._replace(kind=_Kind.TAKEN, enclosure=b""))
            ctypes.memmove(plain.data_ptr(), offer.enclosure, offer.nbytes)
            write_back(receive.outputs[0], plain)
        except Exception as error:
            return receive.end(error)
        receive.end()

    def _receive_by_channel(self, offer: _Note, receive: Transfer) -> None:
        if self._end_if_hopeless(receive):
            return
        id = b""
        if (offer.peer, False) not in self._channels:
            id = self._channels.setdefault((offer.peer, False), Channel(offer.peer)).id
        self._post(offer._replace(kind=_Kind.GO, enclosure=id))
        channel = self._channels[offer.peer, False]
        channel.receive(receive, receive.plain, offer.nbytes, self.timeout)

    def _conclude(self, send: Transfer, answer: _Note) -> None:
        if answer.kind == _Kind.TAKEN:
            return send.end()
        if answer.kind == _Kind.REFUSED:
            sent, room = (send.plain.nbytes, send.type), (answer.nbytes, answer.type)
            return send.end(_mismatch(self._handle.rank, answer.peer, sent, room))
        if answer.enclosure:
            self._channels[answer.peer, True] = Channel(answer.peer, answer.enclosure)
        self._channels[answer.peer, True].send(send, send.plain, self.timeout)

    def _end_if_hopeless(self, transfer: Transfer) -> bool:
        if self._error is not None:
            transfer.end(self._error)
        elif transfer.peer in self._departed:
            text = f"rank {transfer.peer} has left, and is missing from a transfer"
            transfer.end(RemoteError(f"{text} (tag {transfer.tag})", rank=transfer.peer))
        elif transfer.peer is None and 0 < len(self._departed) == self._handle.size - 1:
            transfer.end(RemoteError("all other ranks have left, so none can send to this one"))
        return transfer.finished

    def _end_hopeless_transfers(self) -> None:
        self._sends = {
            n: send for n, send in self._sends.items() if not self._end_if_hopeless(send)
        }
        for tag, receives in list(self._receives.items()):
            for receive in [each for each in receives if self._end_if_hopeless(each)]:
                _remove(self._receives, tag, receive)


def _remove(
    by_tag: dict[int, list[Transfer]] | dict[int, list[_Note]], tag: int, item: object
) -> None:
    del by_tag[tag][next(i for i, each in enumerate(by_tag[tag]) if each is item)]
    if not by_tag[tag]:
        del by_tag[tag]


def _mismatch(
    sender: int, receiver: int, sent: tuple[int, int], room: tuple[int, int]
) -> UsageError:
    """`sent` and `room` are a byte count and a type."""
    theirs, ours = conflict_of(sent[1], room[1]) or (f"{sent[0]} bytes", str(room[0]))
    return UsageError(
        f"mismatch: rank {sender} sends {theirs}, but the tensor of rank {receiver} has {ours}"
    )
