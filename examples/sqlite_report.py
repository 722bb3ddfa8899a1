"""Reads two SQLite tables, aggregates in Python, and writes a report to a second file. Its lineage needs no server.

Run it as: python examples/sqlite_report.py [FOLDER]
"""

import sqlite3
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

from airflow_dql_lineage import create_emitter, sql_datasets

SHOP = """
drop table if exists customers;
drop table if exists orders;
create table customers (id integer primary key, district text);
create table orders (id integer primary key, customer_id integer, total_cents integer);
insert into customers values (1, 'Harbour'), (2, 'Old Town'), (3, 'Harbour');
insert into orders values (1, 1, 1250), (2, 2, 800), (3, 3, 450), (4, 2, 2000);
"""
SALES = "select c.district, o.total_cents from orders as o join customers as c on c.id = o.customer_id"


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    events = folder / "events.jsonl"
    emitter = create_emitter(
        transport={"type": "file", "log_file_path": str(events), "append": True}, outbox=folder / "outbox"
    )
    with closing(sqlite3.connect(folder / "shop.db")) as shop, closing(sqlite3.connect(folder / "report.db")) as report:
        shop.executescript(SHOP)
        report.execute("create table if not exists district_revenue (district text primary key, cents integer)")

        read = sql_datasets(SALES, shop)
        written = sql_datasets("district_revenue", report, writes=True)
        with emitter.wrap("district_report", inputs=read.inputs, outputs=written.outputs), report:
            revenue = Counter[str]()
            for district, cents in shop.execute(SALES):
                revenue[district] += cents
            report.executemany("replace into district_revenue values (?, ?)", revenue.items())

    for label, datasets in (("Read", read.inputs), ("Wrote", written.outputs)):
        for dataset in datasets:
            print(f"{label} {dataset.name} in {dataset.namespace}")
    print(f"Events: {events}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "sqlite-report"))
