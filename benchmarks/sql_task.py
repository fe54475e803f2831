"""A narrow task with a checkable answer: questions about one table, to be answered in SQL.

python benchmarks/sql_task.py 160 > prompts.jsonl
"""

import json
import random
import re
import sqlite3
import sys
from contextlib import closing
from typing import NamedTuple

TABLES = {  # a name, a group and a number
    "employees": ("name", "department", "salary"),
    "products": ("name", "category", "price"),
    "students": ("name", "school", "grade"),
    "books": ("title", "author", "pages"),
    "cities": ("name", "country", "population"),
    "movies": ("title", "genre", "rating"),
    "players": ("name", "team", "score"),
    "cars": ("model", "brand", "mileage"),
    "orders": ("item", "customer", "amount"),
    "patients": ("name", "doctor", "age"),
    "songs": ("title", "artist", "duration"),
    "hotels": ("name", "city", "rooms"),
}
QUESTIONS = {
    "count the rows where `{number}` is greater than {value}": "COUNT(*) FROM {table} WHERE {number} > {value}",
    "count the rows where `{number}` is less than {value}": "COUNT(*) FROM {table} WHERE {number} < {value}",
    "get each `{name}` whose `{number}` is greater than {value}": "{name} FROM {table} WHERE {number} > {value}",
    "get all rows whose `{number}` is less than {value}": "* FROM {table} WHERE {number} < {value}",
    "find the average `{number}`": "AVG({number}) FROM {table}",
    "find the maximum `{number}`": "MAX({number}) FROM {table}",
    "find the minimum `{number}`": "MIN({number}) FROM {table}",
    "find the sum of `{number}`": "SUM({number}) FROM {table}",
    "find the average `{number}` for each `{group}`": "{group}, AVG({number}) FROM {table} GROUP BY {group}",
    "find the sum of `{number}` for each `{group}`": "{group}, SUM({number}) FROM {table} GROUP BY {group}",
    "count the rows for each `{group}`": "{group}, COUNT(*) FROM {table} GROUP BY {group}",
    "list the distinct values of `{group}`": "DISTINCT {group} FROM {table}",
}
FRAMES = (
    "Write a SQL query on the `{table}` table to {question}.",
    "In SQL, how do I {question} in the `{table}` table?",
    "I have a SQL table named `{table}`. Please {question}.",
)
UNSEEN = 48


class Case(NamedTuple):
    question: str
    table: str
    query: str


def cases() -> list[Case]:
    """The first `UNSEEN` share no pair of a table and a kind of question with the rest, which are for training."""
    draw = random.Random(0)
    pairs = [(table, question) for table in TABLES for question in QUESTIONS]
    draw.shuffle(pairs)
    framed = [(pair, draw.choice(FRAMES)) for pair in pairs[:UNSEEN]]
    others = [(pair, frame) for frame in FRAMES for pair in pairs[UNSEEN:]]
    framed += draw.sample(others, len(others))
    made = []
    for (table, question), frame in framed:
        words = dict(zip(("name", "group", "number"), TABLES[table], strict=True), table=table)
        words["value"] = str(draw.randrange(10, 90))
        text = frame.format(table=table, question=question.format(**words))
        made.append(Case(text, table, "SELECT " + QUESTIONS[question].format(**words)))
    return made


def is_right(case: Case, reply: str) -> bool:
    """Whether the reply's first query gives the right rows on a random table."""
    found = re.search(r"SELECT\b.*?(?=;|```|\n\n|$)", reply, re.DOTALL)
    draw = random.Random(1)
    rows = [(f"n{row}", f"g{draw.randrange(5)}", draw.randrange(100)) for row in range(200)]
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE {case.table}({', '.join(TABLES[case.table])})")
        database.executemany(f"INSERT INTO {case.table} VALUES (?, ?, ?)", rows)
        try:
            ours, right = (sorted(map(repr, database.execute(sql))) for sql in (found[0] if found else "", case.query))
        except sqlite3.Error:
            return False
    return ours == right


if __name__ == "__main__":
    for case in cases()[UNSEEN:][: int(sys.argv[1])]:
        print(json.dumps({"messages": [{"role": "user", "content": case.question}]}))
