"""The state folder on disk. Every method blocks, and they are all called from one thread."""

import errno
import os
import secrets
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from msgspec import Struct

from posto_stream.errors import InputError
from posto_stream.events import Status
from posto_stream.records import Record
from posto_stream.service.receipts import REMEMBERED

FORMAT = 1
JOURNAL_PAGES = 262_144  # of 4 kB
INCIDENT_LOG_BYTES = 32 << 20

StorageError = (OSError, sqlite3.Error)
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)

_TABLES = f"""
CREATE TABLE IF NOT EXISTS journal (stream, number, task, shed DEFAULT 0, PRIMARY KEY (stream, number))
    WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS streams (stream PRIMARY KEY, fingerprint, intake, notes, published DEFAULT 0);
CREATE TABLE IF NOT EXISTS undelivered (sink, stream, type, payload);
CREATE TABLE IF NOT EXISTS receipts (receipt);
PRAGMA user_version = {FORMAT};
"""


class Checkpoint(Struct):
    format: int
    stream: str
    number: int
    fingerprint: str
    monitor: bytes


class _Task(Struct, array_like=True):
    record: Record | None
    status: Status | None


class Saved(Struct):
    """All that the folder knows of one stream."""

    stream: str
    fingerprint: str = ""
    intake: bytes | None = None
    notes: bytes | None = None
    published: int = 0
    checkpoint: Checkpoint | None = None
    journal: list[tuple[int, Record | Status, bool]] = []  # number, task, whether it was shed


class Contents(NamedTuple):
    streams: list[Saved]
    undelivered: list[tuple[str, str, str, bytes]]
    receipts: list[int]


class Changes(Struct):
    """What one transaction writes."""

    journal: list[tuple[str, int, Record | Status]] = []
    shed: list[tuple[str, int]] = []
    streams: list[tuple[str, str, bytes, bytes]] = []  # name, model's fingerprint, intake, notes
    incidents: list[bytes] = []
    receipts: list[int] = []


def file_name(stream: str) -> str:
    """A stream's name as part of a file's: harmless, short, and distinct even where case is ignored."""
    readable = quote(stream, safe="").replace(".", "%2E")[:80]
    return f"{readable}-{sha256(stream.encode()).hexdigest()[:8]}"


def write_atomically(path: Path, data: bytes) -> None:
    temporary = path.with_name(path.name + ".part")
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    if os.name == "posix":  # the new name is durable only once the folder is
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.problems: list[str] = []  # what `load` had to set aside
        self._database: sqlite3.Connection | None = None

    def load(self) -> Contents:
        """Take the folder for this process and read it. A full disk is left for the first write to report."""
        try:
            contents = self._read_journal()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise InputError(f"{self.folder}: another posto-stream is using this state folder") from None
            if not error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
                raise InputError(f"{self.folder}: cannot use the state folder: {error}") from None
            contents = Contents([], [], [])
        except (sqlite3.DatabaseError, msgspec.DecodeError, TypeError, InputError) as error:
            self._set_journal_aside(error)
            contents = self._read_journal()
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            contents = Contents([], [], [])
        streams = {saved.stream: saved for saved in contents.streams}
        for checkpoint in self._read_checkpoints():
            saved = streams.setdefault(checkpoint.stream, Saved(checkpoint.stream, checkpoint.fingerprint))
            saved.checkpoint = checkpoint
        return contents._replace(streams=list(streams.values()))

    def client_id(self) -> str:
        """A name under which a broker keeps our session from one run to the next."""
        path = self.folder / "client-id"
        with suppress(OSError, UnicodeError):
            if (name := path.read_text().strip()).isalnum():
                return name
        name = f"posto{secrets.token_hex(8)}"
        with suppress(OSError):
            write_atomically(path, name.encode())
        return name

    def commit(self, changes: Changes) -> None:
        pack = msgspec.msgpack.Encoder().encode
        rows = (
            (stream, number, pack((task, None) if isinstance(task, Record) else (None, task)))
            for stream, number, task in changes.journal
        )
        with self._open() as database:
            database.executemany("INSERT OR REPLACE INTO journal VALUES (?, ?, ?, 0)", rows)
            database.executemany("UPDATE journal SET shed = 1 WHERE stream = ? AND number = ?", changes.shed)
            database.executemany("INSERT INTO receipts VALUES (?)", zip(changes.receipts))
            database.executemany(
                "INSERT INTO streams VALUES (?, ?, ?, ?, 0) ON CONFLICT (stream) DO UPDATE SET "
                "fingerprint = excluded.fingerprint, intake = excluded.intake, notes = excluded.notes",
                changes.streams,
            )
        if changes.incidents:
            self._log_incidents(changes.incidents)

    def settle(
        self,
        published: dict[str, int],
        checkpoints: Iterable[Checkpoint],
        undelivered: list[tuple[str, str, str, bytes]] | None,
    ) -> None:
        """Note how far the sinks have got, and let checkpoints take the place of the journal behind them."""
        with self._open() as database:
            database.executemany(
                "UPDATE streams SET published = ? WHERE stream = ?",
                [(n, name) for name, n in published.items()],
            )
            database.execute(
                "DELETE FROM receipts WHERE rowid <= (SELECT max(rowid) FROM receipts) - ?", (REMEMBERED,)
            )
            if undelivered is not None:
                database.execute("DELETE FROM undelivered")
                database.executemany("INSERT INTO undelivered VALUES (?, ?, ?, ?)", undelivered)
        for checkpoint in checkpoints:
            body = msgspec.msgpack.encode(checkpoint)
            write_atomically(self._checkpoint_path(checkpoint.stream), body + zlib.crc32(body).to_bytes(4))
            with database:
                covered = (checkpoint.stream, checkpoint.number)
                database.execute("DELETE FROM journal WHERE stream = ? AND number <= ?", covered)

    def forget(self, stream: str) -> None:
        self._checkpoint_path(stream).unlink(missing_ok=True)
        with self._open() as database:
            database.execute("DELETE FROM journal WHERE stream = ?", (stream,))
            database.execute("DELETE FROM streams WHERE stream = ?", (stream,))

    def set_checkpoint_aside(self, stream: str) -> Path | None:
        path = self._checkpoint_path(stream)
        return self._set_aside(path) if path.exists() else None

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def _open(self) -> sqlite3.Connection:
        if self._database is None:
            for name in ("checkpoints", "set-aside"):
                (self.folder / name).mkdir(parents=True, exist_ok=True)
            database = sqlite3.connect(self.folder / "journal.sqlite", timeout=1)
            try:
                database.execute("PRAGMA locking_mode = EXCLUSIVE")
                if (found := database.execute("PRAGMA user_version").fetchone()[0]) not in (0, FORMAT):
                    raise InputError(f"it has format {found}, and this version reads {FORMAT}")
                database.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; "
                    f"PRAGMA max_page_count = {JOURNAL_PAGES}; PRAGMA journal_size_limit = {8 << 20};"
                )
                if not found:
                    database.executescript(f"BEGIN; {_TABLES} COMMIT;")
            except BaseException:
                database.close()
                raise
            self._database = database
        return self._database

    def _read_journal(self) -> Contents:
        database, unpack = self._open(), msgspec.msgpack.Decoder(_Task).decode
        streams = {row[0]: Saved(*row) for row in database.execute("SELECT * FROM streams")}
        for stream, number, data, shed in database.execute("SELECT * FROM journal ORDER BY stream, number"):
            entry = unpack(data)
            if task := entry.record or entry.status:
                streams.setdefault(stream, Saved(stream)).journal.append((number, task, bool(shed)))
        undelivered = database.execute("SELECT * FROM undelivered ORDER BY rowid").fetchall()
        receipts = [receipt for (receipt,) in database.execute("SELECT * FROM receipts ORDER BY rowid")]
        return Contents(list(streams.values()), undelivered, receipts)

    def _set_journal_aside(self, error: Exception) -> None:
        self.close()
        places = [self._set_aside(path) for path in sorted(self.folder.glob("journal.sqlite*"))]
        self.problems.append(f"the journal cannot be read ({error}); it is kept as {places[0]}")

    def _read_checkpoints(self) -> Iterator[Checkpoint]:
        for path in sorted(self.folder.glob("checkpoints/*.checkpoint")):
            data = path.read_bytes()
            try:
                if zlib.crc32(data[:-4]).to_bytes(4) != data[-4:]:
                    raise InputError("it is damaged")
                checkpoint = msgspec.msgpack.decode(data[:-4], type=Checkpoint)
                if checkpoint.format != FORMAT:
                    raise InputError(f"it has format {checkpoint.format}, and this version reads {FORMAT}")
            except (InputError, msgspec.DecodeError) as error:
                self.problems.append(
                    f"a checkpoint cannot be read ({error}); it is kept as {self._set_aside(path)}"
                )
            else:
                yield checkpoint

    def _checkpoint_path(self, stream: str) -> Path:
        return self.folder / "checkpoints" / f"{file_name(stream)}.checkpoint"

    def _set_aside(self, path: Path) -> Path:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        return path.rename(self.folder / "set-aside" / f"{stamp}-{secrets.token_hex(2)}-{path.name}")

    def _log_incidents(self, lines: list[bytes]) -> None:
        path = self.folder / "incidents.jsonl"
        with path.open("a+b") as file:
            if file.tell():
                file.seek(-1, os.SEEK_END)
                if file.read() != b"\n":  # a crash or a full disk cut the last line short
                    file.write(b"\n")
            file.write(b"\n".join(lines) + b"\n")
            file.flush()
            os.fsync(file.fileno())
            full = file.tell() > INCIDENT_LOG_BYTES
        if full:
            path.replace(self.folder / "incidents.1.jsonl")
