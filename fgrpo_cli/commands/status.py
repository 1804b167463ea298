from fgrpo_cli.commands.options import FormatOption, SetOption, open_driver, overrides_of
from fgrpo_cli.output import Format


def status(assignments: SetOption = None, form: FormatOption = Format.TABLE) -> None:
    """Show which jobs are up to date, why the others are not, and how far they have got."""
    from fgrpo_cli.output.tables import print_status

    print_status(open_driver(overrides_of(assignments)).status(), form)
