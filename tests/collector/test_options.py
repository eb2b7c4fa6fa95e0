"""Every option of a command either has its effect, or is refused by name."""

import itertools

import pytest
from typer.main import get_command

from tests.support.commands import attempt, run
from tests.support.showcase import store_showcase
from tokencurve_collector.cli.app import app
from tokencurve_collector.cli.report import Name
from tokencurve_collector.errors import UserError

# For each option, a value that must change what a command prints about the showcase.
FILTERS = {
    "--since": "2999-01-01",
    "--until": "2020-01-01",
    "--service": "other",
    "--model": "other",
    "--strategy": "other",
    "--served-model": "other",
    "--provider": "other",
    "--agent": "other",
    "--tag": "plan=other",
}
OWN_OPTIONS = {
    "--sort": "growth",
    "--search": "chat-1",
    "--limit": "1",
    "--by": "tag:plan",
    "--baseline": "hybrid",
}
TAKEN = {
    "summary": [*FILTERS],
    "spend": [*FILTERS, "--by", "--limit"],
    "change": [*FILTERS, "--by"],
    "sessions": [*FILTERS, "--sort", "--search", "--limit"],
    "session": ["--service"],
    "cache": [*FILTERS],
    "headroom": [*FILTERS, "--limit"],
    "overflows": [*FILTERS, "--limit"],
    "alerts": [*FILTERS, "--limit"],
    "strategies": [*FILTERS, "--by", "--baseline"],
    "forecast": [name for name in FILTERS if name not in ("--since", "--until")],
}
SIZES = ["--model=gpt-5", "--turns=3", "--user=10", "--reply=10"]


@pytest.fixture(scope="module")
def showcase(tmp_path_factory):
    home = tmp_path_factory.mktemp("showcase")
    store_showcase(home)
    return f"--home={home}"


def answer(*words):
    """What the command prints, or why it found nothing."""
    try:
        return attempt(*words).stdout
    except UserError as error:
        assert "apply" not in str(error)  # noqa: PT017
        return str(error)


def test_the_lists_above_cover_every_report_and_option():
    parameters = {each.opts[0]: each for each in get_command(app).commands["report"].params}
    assert list(Name) == list(TAKEN)
    for_every_report = {"name", "session_id", "--format", "--demo", "--home", "--database-url"}
    for_every_report.add("--timezone")  # which says how to read the other options
    assert parameters.keys() == FILTERS.keys() | OWN_OPTIONS.keys() | for_every_report


@pytest.mark.parametrize("name", TAKEN)
def test_an_option_changes_a_report_or_is_refused(showcase, name):
    words = ["report", name, *(["chat-0"] if name == "session" else []), "--format=json", showcase]
    plain = run(*words)
    for option, value in (FILTERS | OWN_OPTIONS).items():
        if (name, option) == ("change", "--by"):  # it matters only for a very large tag
            assert answer(*words, option, value) == plain
        elif option in TAKEN[name]:
            assert answer(*words, option, value) != plain, option
        else:
            with pytest.raises(UserError, match=f"^{option} does not apply to `report {name}`"):
                attempt(*words, option, value)


@pytest.mark.parametrize("command", [["export"], ["check", "--min-cache-ratio=0.1"]])
def test_every_filter_applies_to_export_and_check(showcase, command):
    plain = run(*command, showcase)
    for option, value in FILTERS.items():
        assert answer(*command, showcase, option, value) != plain, option


@pytest.mark.parametrize(
    ("source", "taken"),
    [
        (["--strategy=replay"], ["--since", "--until", "--service", "--tag"]),
        (["--session=chat-0"], ["--service"]),
        (SIZES, []),
    ],
)
def test_a_filter_changes_a_whatif_or_is_refused(showcase, source, taken):
    plain = run("whatif", *source, showcase)
    for option in ("--since", "--until", "--service", "--tag"):
        words = ["whatif", *source, showcase, option, FILTERS[option]]
        if option in taken:
            assert answer(*words) != plain, option
        else:
            with pytest.raises(UserError, match=f"^{option} does not apply to a plan from"):
                attempt(*words)


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["report", "--by=strategy"], "--by does not apply to `report summary`"),
        (["report", "cache", "--sort=cost", "--limit=5"], "--sort and --limit do not apply"),
        (["report", "cache", "chat-0"], "tokencurve report session ID"),
        (["report", "--demo", "--database-url=sqlite:///x"], "--database-url does not apply"),
        (["export", "--demo", "--database-url=sqlite:///x"], "--database-url does not apply"),
        (["whatif", *SIZES, "--demo"], "--demo does not apply"),
        (["whatif", *SIZES, "--database-url=sqlite:///x"], "--database-url does not apply"),
        (["up", "--demo", "--database-url=sqlite:///x"], "--database-url does not apply"),
        (["up", "--demo", "--port=1", "--grpc-port=2"], "--port and --grpc-port do not apply"),
        (["up", "--demo", "--token=t"], "--token does not apply"),
        (["check", "--max-fill=1", "--service="], "--service is empty"),
        (["report", "strategies", "--by="], "--by is empty"),
        (["report", "--until=lately"], "'lately' is not a time: give --until an age"),
        (["report", "--timezone=Mars/Olympus"], "'Mars/Olympus' is not a time zone"),
        (["report", "--since=1d", "--until=2d"], "--since is later than --until"),
        (["prune", "--before=soon"], "give --before an age"),
    ],
)
def test_an_option_that_cannot_be_used_is_named(words, error):
    with pytest.raises(UserError, match=error):
        attempt(*words)


@pytest.mark.parametrize(
    "option",
    [
        *(f"--{name}=x" for name in ("service", "session", "provider", "model", "strategy")),
        "--tag=a=b",
        "--input-includes-cache",
        "--input-excludes-cache",
        "--columns=model,input",
        "--delimiter=;",
    ],
)
def test_an_option_for_logs_is_refused_on_an_export(showcase, tmp_path, option):
    (tmp_path / "calls.jsonl").write_text(run("export", "--service=agent", showcase))
    done = attempt("import", str(tmp_path / "calls.jsonl"), option)
    assert (done.exit_code, run("export")) == (1, "")
    assert f"{option.partition('=')[0]} applies only to" in done.stderr


def test_an_option_of_another_command_is_named():
    commands = dict(get_command(app).commands)
    for group in [name for name, command in commands.items() if hasattr(command, "commands")]:
        commands |= {f"{group} {name}": each for name, each in commands.pop(group).commands.items()}
    declared = {
        name: {flag for each in command.params for flag in each.opts if flag.startswith("--")}
        for name, command in commands.items()
    }
    for name, option in itertools.product(commands, set().union(*declared.values())):
        if option not in declared[name]:
            with pytest.raises(Exception, match=f"No such option.*{option}"):
                commands[name].make_context(name, [option, "1"])


def test_options_may_come_before_the_name_of_the_report(showcase):
    before = run("report", "--limit=2", "--service", "shop", showcase, "sessions")
    assert before == run("report", "sessions", "--limit=2", "--service", "shop", showcase)
    assert before.startswith("The first 2 of 24 sessions.")
