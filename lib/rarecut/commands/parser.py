"""From the command line and a TOML file to one command's checked settings, and --help."""

import argparse
import inspect
import textwrap
import tomllib
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from rarecut.commands.flags import COMMANDS, Common
from rarecut.errors import RarecutError, flag_of, suggestion
from rarecut.settings.options import REQUIRED, Option
from rarecut.settings.values import Listed, Pairs, Switch, Texts

RIVALS = [("features", "exclude"), ("hold", "release")]
# These look as if they could be given twice, but only the last would count.
ONE_EACH = {
    "--date": "Give a range, as in 2026-03-01..2026-03-31.",
    "--where": "Join the conditions with AND.",
    "--input": "Give one folder or pattern.",
}


class Parser(argparse.ArgumentParser):
    """Values stay text, and flags that are not given stay absent, so that a settings file can fill them in."""

    def __init__(self, **options: Any) -> None:
        formatter = partial(argparse.RawDescriptionHelpFormatter, max_help_position=28)
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, formatter_class=formatter, **options)

    def error(self, message: str) -> NoReturn:
        if message.endswith("expected one argument"):
            message += " (a value that starts with a dash goes after '=')"
        raise RarecutError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def read_settings(argv: list[str]) -> Common:
    """A flag wins over the file's section for the command, which wins over the file's top level."""
    name, *arguments = argv or ["--help"]
    if name in ("-h", "--help"):
        overview().parse_args([name])
    if name not in COMMANDS:
        raise RarecutError(f"There is no command {name!r}. {suggestion(name, COMMANDS)}")
    options, flags = COMMANDS[name].options, read_flags(name, arguments)
    values: dict[str, Any] = {}
    for layer in [*(file_layers(flags["config"], name) if "config" in flags else []), flags]:
        for rivals in RIVALS:
            if all(layer.get(key) for key in rivals):
                raise RarecutError(f"{' and '.join(map(flag_of, rivals))} do not go together. Give one of them.")
            if any(layer.get(key) for key in rivals):
                values = {key: value for key, value in values.items() if key not in rivals}
        values |= {key: value for key, value in layer.items() if key in options}
    if missing := [usage(declared) for declared in required(name) if declared.name not in values]:
        raise RarecutError(f"rarecut {name} needs {', '.join(missing)}. See rarecut {name} --help.")
    try:
        return COMMANDS[name](**{key: options[key].parse(value) for key, value in values.items()})
    except RarecutError as error:
        if error.field in flags:
            raise
        raise RarecutError(f"In {flags['config']}, {error}", field=error.field) from None


def read_flags(name: str, arguments: list[str]) -> dict[str, Any]:
    flags, unknown = command_parser(name).parse_known_args(arguments)
    if unknown:
        word = unknown[0].partition("=")[0]
        if not word.startswith("-"):
            raise RarecutError(f"{unknown[0]!r} belongs to no flag. Put a value with spaces in quotes.")
        known = map(flag_of, COMMANDS[name].options)
        raise RarecutError(f"rarecut {name} has no flag {word}. {suggestion(word, known)}")
    repeats = Parser(add_help=False)
    for flag in ONE_EACH:
        repeats.add_argument(flag, action="append", dest=flag)
    for flag, values in vars(repeats.parse_known_args(arguments)[0]).items():
        if len({*values}) > 1:
            raise RarecutError(f"{flag} was given {len(values)} times, and takes one value. {ONE_EACH[flag]}")
    return vars(flags)


def read_outlets(argv: list[str]) -> Common:
    """Where the summary goes, as far as that can be told from settings that may be wrong in other ways."""
    parser = Parser(prog="rarecut", add_help=False)
    for declared in Common.options.values():
        add_flag(parser, declared)
    values: dict[str, Any] = {}
    with suppress(RarecutError):
        values = vars(parser.parse_known_args(argv)[0])
        if "config" in values:
            document = read_toml(values["config"])
            section = document.get(argv[0])
            values = document | (section if isinstance(section, dict) else {}) | values
    summary = values["summary"] if isinstance(values.get("summary"), str) else None
    return Common(json=values.get("json") is True, summary=summary, verbose=values.get("verbose") is True)


def read_toml(uri: str) -> dict[str, Any]:
    from rarecut.filesystem.files import read_bytes

    try:
        return tomllib.loads(read_bytes(uri).decode("utf-8-sig"))
    except OSError as error:
        raise RarecutError(f"Cannot read the settings file {uri}: {error}. Check the path.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise RarecutError(f"{uri} is not valid TOML: {error}. Text goes in quotes.") from None


def file_layers(uri: str, name: str) -> list[dict[str, Any]]:
    """The file's top level and this command's section. Every section is checked, so that a slip shows early."""
    document = read_toml(uri)
    # `score` is both a command and a flag of tune; only a table is a section.
    sections = {key: value for key, value in document.items() if key in COMMANDS and isinstance(value, dict)}
    top = {key: value for key, value in document.items() if key not in sections}
    checked = {key: by_keyword(section, [key], f"[{key}] in {uri}") for key, section in sections.items()}
    shared = by_keyword(top, list(COMMANDS), uri)
    # `history` is both a switch of models and the keys of train.
    if isinstance(shared.get("history"), bool) != (name == "models"):
        shared.pop("history", None)
    if name == "score":  # or each night's queue would replace the report of train or evaluate
        shared.pop("report", None)
    return [shared, checked.get(name, {})]


def by_keyword(table: dict[str, Any], commands: list[str], place: str) -> dict[str, Any]:
    """A key may be spelled as its flag or as its Python keyword, with dashes or underscores."""
    keywords: dict[str, str] = {}
    for command in commands:
        for name, declared in COMMANDS[command].options.items():
            keywords[name] = keywords[flag_of(name).removeprefix("--").replace("-", "_")] = name
            if isinstance(declared.value, Switch):
                keywords[f"no_{name}"] = name
    del keywords["config"]
    values = {}
    for written, value in table.items():
        spelling = written.replace("-", "_")
        if spelling not in keywords:
            known = list(COMMANDS) if isinstance(value, dict) else []
            raise RarecutError(f"{place} has an unknown key {written!r}. {suggestion(spelling, [*known, *keywords])}")
        negated = spelling == f"no_{keywords[spelling]}"
        if negated and not isinstance(value, bool):
            raise RarecutError(f"{written} = {value!r} in {place}: it should be true or false.")
        values[keywords[spelling]] = not value if negated else value
    return values


def required(name: str) -> list[Option]:
    needed = [declared for declared in COMMANDS[name].options.values() if declared.default is REQUIRED]
    return sorted(needed, key=lambda declared: declared.name)


def usage(declared: Option) -> str:
    return f"{flag_of(declared.name)} {declared.value.shape}".strip()


def heading_of(declared: Option) -> str | None:
    """That of its step. An option of one job or command alone has none."""
    return None if declared.step in COMMANDS.values() else declared.step.__doc__


def overview() -> Parser:
    lines = [f"  {name:10}{str(command.__doc__).splitlines()[0]}" for name, command in COMMANDS.items()]
    return Parser(
        prog="rarecut",
        usage="rarecut COMMAND [flags]",
        description="Find the rare class in huge tables.\n\ncommands:\n" + "\n".join(lines),
        epilog="Start with: rarecut demo\nEach command's flags, with an example: rarecut COMMAND --help",
    )


def command_parser(name: str) -> Parser:
    command = COMMANDS[name]
    purpose, example = inspect.cleandoc(command.__doc__ or "").split("\n\n")
    parser = Parser(
        prog=f"rarecut {name}",
        usage=" ".join(["%(prog)s", *map(usage, required(name)), "[flags]"]),
        description=f"{purpose}\n\nexample:\n{textwrap.indent(example, '  ')}",
    )
    sections: dict[str | None, Any] = {None: parser}
    for declared in command.options.values():
        if (heading := heading_of(declared)) not in sections:
            sections[heading] = parser.add_argument_group(heading)
        add_flag(sections[heading], declared)
    return parser


def add_flag(parser: Any, declared: Option) -> None:
    flag, value, meaning = flag_of(declared.name), declared.value, declared.meaning().replace("`", "'")
    if isinstance(value, Texts | Pairs) and not isinstance(value, Listed):
        meaning += " Repeat it for each."
    if declared.shown_default:
        meaning += f" (default: {declared.shown_default})"
    shared = {"dest": declared.name, "help": meaning.replace("%", "%%")}
    if isinstance(value, Listed):  # `--keep a --keep b` is `--keep a,b`
        parser.add_argument(flag, action="extend", type=value.parsed, metavar=value.shape, **shared)
    elif not isinstance(value, Switch):
        action = "append" if isinstance(value, Texts | Pairs) else "store"
        parser.add_argument(flag, action=action, metavar=value.shape, **shared)
    elif declared.default:
        parser.add_argument(flag, action=argparse.BooleanOptionalAction, **shared)
    else:
        parser.add_argument(flag, action="store_true", **shared)
        # Only of use against a settings file, so --help leaves it out.
        negated = flag_of(f"no_{declared.name}")
        parser.add_argument(negated, action="store_false", dest=declared.name, help=argparse.SUPPRESS)
