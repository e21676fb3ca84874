"""The permissions that docs/stores.md asks for, so that the tests run with exactly those."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/stores.md").read_text()


def redis_acl(prefix):
    return re.search(r"^ACL SETUSER seckill on >PASSWORD (.*)", PAGE, re.M)[1].replace("seckill", prefix).split()


def kafka_operations(resource):
    return re.search(rf"^\| {resource} \| `seckill\.` \| (.*) \|", PAGE, re.M)[1].upper().split(", ")


def mysql_privileges():
    return re.search(r"^GRANT (.*) ON seckill\.\* TO", PAGE, re.M)[1]


def rabbitmq_permissions():
    patterns = re.findall(r"'(.*?)'", re.search(r"^rabbitmqctl set_permissions .*", PAGE, re.M)[0])
    return dict(zip(["configure", "write", "read"], patterns, strict=True))
