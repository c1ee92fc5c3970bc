"""Command groups with a default subcommand."""

import click


class DefaultCommandGroup(click.Group):
    """A group that runs its `list` subcommand when the arguments name no other.

    The subcommand's options may also precede its name, as in `qcl jobs --json collect`.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] in ctx.help_option_names:
            return super().parse_args(ctx, args)
        index = self._find_first_positional(args)
        if index is not None and args[index] in self.commands:
            return super().parse_args(ctx, [args[index], *args[:index], *args[index + 1 :]])
        return super().parse_args(ctx, ["list", *args])

    def _find_first_positional(self, arguments: list[str]) -> int | None:
        options = [option for command in self.commands.values() for option in command.params]
        takes_value = {name for option in options if not getattr(option, "is_flag", True) for name in option.opts}
        for index, argument in enumerate(arguments):
            is_option_value = index > 0 and arguments[index - 1] in takes_value
            if not argument.startswith("-") and not is_option_value:
                return index
        return None
