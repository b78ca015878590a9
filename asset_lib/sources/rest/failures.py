"""Recognizes a response that has a successful status, but whose body reports a failure."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from asset_lib.definitions.options import Record
from asset_lib.sources.rest.pagination_hints import plain_key

# Keys are compared as `plain_key` spells them.
_SUCCESS = re.compile(r"(is|was)?(ok|success(ful)?|succeeded)")
_ERROR = re.compile(
    r"err(or)?s?(code|no|id|name|type|msg|messages?|description|text|details?|response)?|exception|fault"
)
_ERROR_FLAG = re.compile(r"(has|is)(errors?|failed)|failed")
_INCOMPLETE = re.compile(r"incomplete(results|search)|timedout|(is)?partial(results?|response)?")
_STATUS = re.compile(
    r"(response|result|http)?(status|code)(code)?|ret(code)?|stat|state|result|response|type|object|ack"
)
_MESSAGE = re.compile(r"(status|response|ret)?(messages?|msg)|details?|reason|note|information|info")
_BOILERPLATE = re.compile(
    r"(request|trace|correlation|log)id|time(stamp)?|path|title|description|(documentation|docs?|help)(url)?|"
    r"retry\w*|version|jsonrpc|warnings?|hint|meta(data)?"
)
_WRAPPERS = ("data", "items", "results", "records", "payload", "body")
_RICH = 5
"""So many fields of data are more than a report of a failure has."""
_HOLDER = re.compile(r"(response)?(meta(data)?|status|header)|result|response")
_FAILED = re.compile(
    r"(\w+[_ -])?(err(or)?|fail(ed|ure)?|denied)|ko|nok|not.?ok|unauthori[sz]ed|forbidden|invalid.?request|"
    r"over.\w+.limit|rate.?limited|throttled|unavailable|time(d.)?out|maintenance|[45]\d\d",
    re.IGNORECASE,
)
_FINE = re.compile(r"0+|2\d\d|ok(ay)?|succe\w+\W*|none|null|false|no.?errors?\W*", re.IGNORECASE)
_SUCCEEDED = re.compile(r"^(?!.*\b(not|un\w+)\b).*(\bsucce|\bretrieved|\bfetched|成功)", re.IGNORECASE)
# An API's own numbers for errors. Round ones, such as 1000 and 20000, commonly mean success.
_ERROR_NUMBER = re.compile(r"-\d+|(?![12]0+$)\d{4,6}")
_UNFINISHED = re.compile(r"pending|queued|processing|running|in.?progress|accepted|not.?ready", re.IGNORECASE)
_ACCESS = re.compile(
    r"quota|limit (exceeded|reached)|unauthori[sz]ed|forbidden|log ?in|sign ?in|credentials|authenticat|permission|"
    r"api.?key|(invalid|expired|access).token",
    re.IGNORECASE,
)
_TROUBLE = re.compile(rf"{_ACCESS.pattern}|denied|invalid|expired|error|fail|went wrong", re.IGNORECASE)
_NO_TROUBLE = re.compile(
    r"\b(no|0|zero|without) (\w+ )?(fail(ed|ing|ures?)|errors?|invalid|expired|denied|unauthori[sz]ed)\b", re.IGNORECASE
)
_IDENTIFIER = re.compile(r"(?i:(.*_)?(id|uuid|guid|name|key))|.*Id")
THROTTLED = re.compile(r"rate.?limit|throttl|too.many.(requests|calls|visits)|over.query.limit|^429$", re.IGNORECASE)
TRANSIENT = re.compile(
    r"internal.?(server.?)?error|server.?error|fatal.?error|time(d.?)?out|unavailable|try.again|temporar|busy|"
    rf"maintenance|overload|incomplete.?(results|search)|^50[0234]$|^({_UNFINISHED.pattern})$",
    re.IGNORECASE,
)
NO_ROWS = re.compile(
    r"(\b|_)(no|zero)[ _-]?(more |matching )?(data|\w*(results?|records?|rows|items|entries|match(es)?))|"
    r"^no \w+( \w+)? found|out.of.range",
    re.IGNORECASE,
)
ADVICE = (
    "The response tells of a failure, so rows may be missing. If it is harmless, name its code or words "
    "in errors, as in {'not_in_channel': 'ignore'}. 'ignore' means no rows; 'load' takes those that came."
)


@dataclass(frozen=True)
class Failure:
    members: dict[str, Any]
    """The members of the body that describe the failure."""
    has_records: bool = False
    advice: str = ADVICE
    no_rows: bool = False
    """The body says nothing but that there are no rows."""

    def errors(self) -> list[list[str]]:
        """The codes and messages of each error, since one response may list several."""
        lists = (
            item for key, item in self.members.items() if _ERROR.fullmatch(plain_key(key)) and isinstance(item, list)
        )
        return [list(_values("", each)) for each in next(filter(None, lists), [self.members])]

    def __str__(self) -> str:
        return ", ".join(f"{key}: {value}" for key, value in self.members.items())


def failure_beside(body: Any, path: list[str], records: list[Record], *, found: bool) -> Failure | None:
    """Looks at the objects around the records at `path`. `found` is false where the path gave null or nothing."""
    for depth in range(max(len(path), 1)):
        if not isinstance(body, dict) or path[depth : depth + 1] == ["*"]:
            break
        inner = path[depth] if path else None
        members = {key: value for key, value in body.items() if key != inner}
        signals = _signals(members)
        if records and "id" in body:  # a record, such as a failed job, whose steps are selected
            signals = [key for key in signals if key == "errors"]
        if not records:
            signals += _weak_signals(members, found)
        if signals:
            return Failure(_explanation(members, signals), bool(records))
        body = body.get(inner)
    return None


def failure_instead(
    record: Record, key_fields: Collection[str] = (), stored: Collection[str] = (), declared: Collection[str] = ()
) -> Failure | None:
    """Decides whether a lone object reports a failure, or is a record with fields such as `error`."""
    filled = [key for key, value in record.items() if value or value == 0]
    own = [key for key in filled if not is_about_failure(key) and key not in _WRAPPERS]
    bare = all(map(is_about_failure, filled))
    signals = _signals(record) or (_weak_signals(record, found=True) if bare else [])
    if not signals:
        return None
    failure = Failure(
        _explanation(record, signals), has_records=not bare and any(isinstance(record[key], list) for key in signals)
    )
    if "jsonrpc" in record:  # its id is the request's
        return failure
    explained = [key for key in filled if _explains(key)]
    if own and all(key in declared for key in (*signals, *explained)):
        return None
    counted = bool(own) and all(type(record[key]) in (int, float) and "code" not in key.lower() for key in signals)
    counted &= "status" not in signals
    usual = [key for key in stored if not is_about_failure(key) and key not in _WRAPPERS]
    data = data_fields(record, key_fields)
    if explained and not counted and not data:
        # An id or a name may be the request's, or the error's.
        return None if own and set(signals) <= set(stored) and set(usual) <= set(record) else failure
    if explained and not counted and not usual and len(data) < _RICH and not _is_failed_thing(record, explained):
        return failure  # with no table to compare it with, a few more fields may be the error's too
    if any(plain_key(key) in ("id", "uuid", "guid") or key in key_fields for key in own):
        return None
    if any(isinstance(record[key], list) and key not in stored for key in signals):  # errors beside partial data
        return failure
    if usual:
        return failure if 2 * sum(key in usual for key in own) < len(usual) else None
    refused = any(_SUCCESS.fullmatch(plain_key(key)) for key in signals) and len(filled) - len(own) > 1
    named = any(map(_IDENTIFIER.fullmatch, own)) and not refused
    return None if named or counted or 2 * len(own) > len(filled) else failure


def _is_failed_thing(record: Record, explained: list[str]) -> bool:
    """A job or a payment has the state `failed`, and its words are not about our request."""
    words = " ".join(str(record[key]) for key in explained)
    failed = any(str(record.get(key)).lower() == "failed" for key in ("status", "state"))
    return failed and not (_ACCESS.search(words) or re.search(r"(?i)request|rate.?limit|internal|server|again", words))


def explains_failure(record: Record, known: Collection[str]) -> bool:
    """Whether it reports an error, or brings a message in a field that is not `known`."""
    signals = _signals(record)
    return any(_explains(key) and (signals or key not in known) for key, value in record.items() if not _is_fine(value))


def says_no_rows(record: Record) -> bool:
    """Whether a lone object is only a message such as "No results found"."""
    messages = [value for key, value in record.items() if _MESSAGE.fullmatch(plain_key(key)) and isinstance(value, str)]
    said = any(_means_none(text) and not (_is_fine(text) or _tells_of_trouble(text)) for text in messages)
    return said and all(map(is_about_failure, record)) and not _signals(record)


def data_fields(names: Collection[str], key_fields: Collection[str]) -> set[str]:
    """The names that a failure's report is unlikely to have."""
    common = {*key_fields, *_WRAPPERS}
    return {name for name in names if not (name in common or is_about_failure(name) or _IDENTIFIER.fullmatch(name))}


def _explains(key: str) -> bool:
    return bool(_ERROR.fullmatch(plain_key(key)) or _MESSAGE.fullmatch(plain_key(key)))


def _means_none(text: str) -> bool:
    # "No data: invalid key" is not that, while "No results for 'login'" is: the rest repeats the request.
    own_words = re.split(r" (?:for|matching) ", text)[0]
    return bool(NO_ROWS.search(text) or _NO_TROUBLE.search(text)) and not _tells_of_trouble(own_words)


def _tells_of_trouble(text: str) -> bool:
    return any(each.search(_NO_TROUBLE.sub("", text)) for each in (_TROUBLE, THROTTLED, TRANSIENT))


def is_about_failure(key: str) -> bool:
    """Whether reports of failures commonly have such a key."""
    name = plain_key(key)
    return any(each.fullmatch(name) for each in (_SUCCESS, _ERROR, _ERROR_FLAG, _STATUS, _MESSAGE, _BOILERPLATE))


def _signals(members: dict[str, Any]) -> list[str]:
    """The keys whose values say that the request failed."""
    names = {key: plain_key(key) for key in members}
    # Some APIs always send a code and a message, and the code tells whether the message is an error's.
    coded_fine = any(re.fullmatch("err(or)?(code|no)", names[key]) and _is_fine(members[key]) for key in members)
    found = []
    for key, value in members.items():
        name, text = names[key], str(value).lower() if isinstance(value, str | int) else ""
        if _SUCCESS.fullmatch(name):
            failed = text in ("false", "0", "no")
        elif _ERROR.fullmatch(name):
            failed = not _is_fine(value) and not (coded_fine and isinstance(value, str))
        elif _ERROR_FLAG.fullmatch(name) or _INCOMPLETE.fullmatch(name):
            failed = text == "true"
        elif isinstance(value, dict) and _HOLDER.fullmatch(name):
            failed = "id" not in value and bool(_signals(value))
        elif name == "shards":
            failed = isinstance(value, dict) and bool(value.get("failed"))
        else:
            failed = bool(_STATUS.fullmatch(name) and (_FAILED.fullmatch(text) or text == "false"))
            # These also name what kind of thing the body is.
            failed &= name not in ("type", "object") or text == "error"
        if failed:
            found.append(key)
    return found


def _weak_signals(members: dict[str, Any], found: bool) -> list[str]:
    """Keys that suggest a failure, but count only where there are no records."""
    texts = {key: str(value) for key, value in members.items() if isinstance(value, str | int)}
    statuses = [key for key in texts if _STATUS.fullmatch(plain_key(key))]
    if unfinished := [key for key in statuses if _UNFINISHED.fullmatch(texts[key])]:
        return unfinished
    if members.get("jobComplete") is False:
        return ["jobComplete"]
    messages = [
        key
        for key, text in texts.items()
        if _MESSAGE.fullmatch(plain_key(key)) and not (_is_fine(text) or _means_none(text) or _SUCCEEDED.search(text))
    ]
    if any(_SUCCESS.fullmatch(plain_key(key)) for key in texts) or any(_is_fine(members[key]) for key in statuses):
        return [key for key in messages if _FAILED.fullmatch(texts[key])]
    if messages and (numbered := [key for key in statuses if _ERROR_NUMBER.fullmatch(texts[key])]):
        return numbered
    return [key for key in messages if not found or _tells_of_trouble(texts[key])]


def _is_fine(value: Any) -> bool:
    if isinstance(value, dict):
        return _is_fine(value["code"]) and value["code"] is not None if "code" in value else not any(value.values())
    return not value or (isinstance(value, str | int) and bool(_FINE.fullmatch(str(value))))


def _explanation(members: dict[str, Any], signals: list[str]) -> dict[str, Any]:
    """The signals first, then whatever explains them."""
    explaining = (key for key, value in members.items() if value and is_about_failure(key))
    return {key: members[key] for key in (*signals, *explaining)}


def _values(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            if name not in ("path", "locations"):  # where an error is, not what it is
                yield from _values(name, item)
    elif isinstance(value, list):
        for item in value:
            yield from _values(key, item)
    elif value is not None:
        yield key if isinstance(value, bool) else str(value)
