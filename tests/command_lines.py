"""Checking a written command line without running it."""

import shlex

import click

from posto_stream.cli.main import group


def unknown_options(name, arguments):
    command = group.get_command(click.Context(group), name)
    known = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    return {word.partition("=")[0] for word in shlex.split(arguments) if word.startswith("--")} - known
