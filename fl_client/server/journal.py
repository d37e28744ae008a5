"""The output folder of a run, from which it can resume.

A round is committed by `rounds.json`, which names its state by a hash. The state is written under
another name before that and renamed after, so one of the two files always matches.

The privacy ledger is kept twice, in `rounds.json` and then in `ledger.json`, so that losing either forgets no charge.
"""

import contextlib
import hashlib
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from fl_client.common import files
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.publishing import publish_file, writing
from fl_client.reports import answers
from fl_client.server.ledger import Ledger
from fl_client.server.results import RoundResult, SimulationResult
from fl_client.server.server_plan import ServerPlan

FORMAT_VERSION = 3
"""Version 2 added the ledger and fields to each round, and 3 its answer. All have defaults, so older ones open."""
ANSWER_FILE = "results.csv"
STATE_FILE = "server_state.ckp"
_NEXT_STATE_FILE = "server_state.next.ckp"
_MANIFEST = "rounds.json"
_LEDGER = "ledger.json"
_START_AFRESH = "Choose another output folder to start afresh."
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError)
_log = logging.getLogger(__name__)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@attrs.define
class Journal:
    folder: Path | None
    settings: Mapping[str, Any]
    """All that decides the results."""
    state: bytes
    rounds: list[RoundResult] = attrs.Factory(list)
    ledger: Ledger | None = None
    """Only a run with noise or with limits on participation has one."""

    def commit(self, result: RoundResult, state: bytes) -> None:
        self.state, self.rounds = state, [*self.rounds, result]
        if self.folder is not None:
            with writing(self.folder):
                self._write_state_and_manifest(self.folder)

    def keep_ledger(self, ledger: Ledger) -> None:
        """Both copies are on the disk when this returns."""
        self.ledger = ledger
        if self.folder is None:
            return
        with writing(self.folder):
            if (self.folder / _MANIFEST).exists():
                self._write_manifest(self.folder)
            elif ledger.released:  # until then, the folder is not tied to these settings
                self._write_state_and_manifest(self.folder)
            files.write_atomically(self.folder / _LEDGER, json.dumps(ledger.to_json()).encode())

    def _write_state_and_manifest(self, folder: Path) -> None:
        files.write_atomically(folder / _NEXT_STATE_FILE, self.state)
        self._write_manifest(folder)
        (folder / _NEXT_STATE_FILE).replace(folder / STATE_FILE)

    def _write_manifest(self, folder: Path) -> None:
        manifest = {
            "version": FORMAT_VERSION,
            "settings": self.settings,
            "state": digest(self.state),
            "rounds": list(map(attrs.asdict, self.rounds)),
            "ledger": self.ledger.to_json() if self.ledger else None,
        }
        files.write_atomically(folder / _MANIFEST, json.dumps(manifest).encode())

    def result(self) -> SimulationResult:
        return SimulationResult(rounds=self.rounds, state_bytes=self.state)

    def publish_answers(self, columns: Sequence[str]) -> None:
        if self.folder is not None:
            rows = ([each.round, *row.values()] for each in self.rounds for row in each.answer or ())
            publish_file(self.folder / ANSWER_FILE, answers.as_csv(["round", *columns], rows))

    def publish_checkpoint(self, checkpoint: bytes) -> None:
        """What the next round's clients would get, and what `export-model` reads."""
        if self.folder is not None:
            publish_file(self.folder / "checkpoint.ckp", checkpoint)


@contextlib.contextmanager
def open_journal(folder: Path | None, plan: ServerPlan, state: bytes, settings: Mapping[str, Any]) -> Iterator[Journal]:
    start = {"plan": plan.digest, "state": digest(state)}
    journal = Journal(folder, {**start, **settings}, state)
    with contextlib.ExitStack() as stack:
        if folder is not None:
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(files.locked(folder, wait=False))
                except BlockingIOError:
                    raise InvalidArgumentError(f"Another run is using {folder}. {_START_AFRESH}") from None
                if (folder / _MANIFEST).exists():
                    _resume(journal, folder)
                elif (folder / STATE_FILE).exists():
                    raise InvalidArgumentError(f"{folder} has a {STATE_FILE} that would be lost. {_START_AFRESH}")
                journal.ledger = _fuller_ledger(journal.ledger, folder)
        yield journal


def _resume(journal: Journal, folder: Path) -> None:
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if manifest["version"] > FORMAT_VERSION:
            raise InvalidArgumentError(f"The rounds in {folder} are from a newer fl-client. Upgrade to resume them.")
        if changed := [name for name, value in journal.settings.items() if manifest["settings"].get(name) != value]:
            raise InvalidArgumentError(f"{folder} holds a run that differs in: {', '.join(changed)}. {_START_AFRESH}")
        journal.rounds = [RoundResult(**fields) for fields in manifest["rounds"]]
        journal.ledger = Ledger.from_json(manifest["ledger"]) if manifest.get("ledger") else None
        paths = (folder / name for name in (STATE_FILE, _NEXT_STATE_FILE))
        (path, *_) = (path for path in paths if path.exists() and digest(path.read_bytes()) == manifest["state"])
    except _DAMAGE:
        raise InvalidArgumentError(f"{_MANIFEST} or {STATE_FILE} in {folder} is damaged. {_START_AFRESH}") from None
    journal.state = path.replace(folder / STATE_FILE).read_bytes()


def _fuller_ledger(copy: Ledger | None, folder: Path) -> Ledger | None:
    """Of the manifest's copy and the ledger's own file, the one with more charges."""
    try:
        own = Ledger.from_json(json.loads((folder / _LEDGER).read_bytes()))
    except (FileNotFoundError, *_DAMAGE):
        if copy:
            _log.warning("%s is missing or damaged. Using the copy in %s.", folder / _LEDGER, _MANIFEST)
        elif (folder / _LEDGER).exists():
            raise InvalidArgumentError(f"{_LEDGER} in {folder} is damaged. {_START_AFRESH}") from None
        return copy
    if own.released and not (folder / _MANIFEST).exists():
        raise InvalidArgumentError(f"{folder} has the {_LEDGER} of a run whose {_MANIFEST} is gone. {_START_AFRESH}")
    return copy if copy and len(copy.released) >= len(own.released) else own
