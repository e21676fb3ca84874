"""Runs `seckill` in this process, which saves each call an interpreter's start."""

import os

from click.testing import CliRunner

from seckill_cli.main import main

HOSTILE = '=1+1 [bold]:smile:[/] \x1b]0;title\x07\x9b2J\u202e"a",b\r\nc 张三'
AS_SHOWN = r'=1+1 [bold]:smile:[/] \x1b]0;title\x07\x9b2J\u202e"a",b\r\nc 张三'


def seckill(env, *arguments, input=None):
    inherited = {name: None for name in os.environ if name.startswith("SECKILL_")}
    return CliRunner().invoke(main, arguments, input, inherited | env, catch_exceptions=False)
