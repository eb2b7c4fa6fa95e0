"""The list of commands. Each imports what it needs when it runs, to keep --help quick."""

import typer

from tokencurve_collector.cli import (
    alerts,
    check,
    export,
    import_,
    maintenance,
    prices,
    report,
    run,
    serve,
    status,
    whatif,
)
from tokencurve_collector.cli.options import FilteredCommand

app = typer.Typer(
    help="See how LLM sessions grow, what they cost, and which one overflows next.",
    epilog="Try it: tokencurve up --demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would show local variables, secrets among them
    rich_markup_mode=None,
)
app.command(epilog="Example: tokencurve up --demo")(serve.up)
app.command(epilog="Example: tokencurve collect --port 4500")(serve.collect)
app.command(epilog="Example: tokencurve dashboard --dashboard-port 8600")(serve.dashboard)


# Here to be listed. main() starts it without Typer, which the base install lacks.
@app.command("run", help=run.SUMMARY)
def _run(command: list[str]) -> None:
    run.run(["--", *command])


app.command(cls=FilteredCommand, epilog=report.epilog())(report.report)
app.command(
    cls=FilteredCommand,
    epilog="Example: tokencurve whatif --model gpt-5 --turns 30 --user 200 --reply 400",
)(whatif.whatif)
app.command(
    cls=FilteredCommand, epilog="Example: tokencurve check --since 1h --min-cache-ratio 0.6"
)(check.check)
app.command("import", cls=FilteredCommand, epilog=import_.EXAMPLES)(import_.import_files)
app.command(cls=FilteredCommand, epilog="Example: tokencurve export --format csv > calls.csv")(
    export.export
)
app.command(epilog="Example: tokencurve status")(status.status)
app.command(epilog="Example: tokencurve reprice")(maintenance.reprice)
app.command(epilog="Example: tokencurve prune --before 90d")(maintenance.prune)

_alerts = typer.Typer(help="Try the alert targets.", epilog="Example: tokencurve alerts test")
_alerts.command("test", epilog="Example: tokencurve alerts test")(alerts.try_targets)
app.add_typer(_alerts, name="alerts", no_args_is_help=True)

_prices = typer.Typer(help="Keep the price list fresh.", epilog="Example: tokencurve prices update")
_prices.command("update", epilog="Example: tokencurve prices update")(prices.update)
app.add_typer(_prices, name="prices", no_args_is_help=True)
