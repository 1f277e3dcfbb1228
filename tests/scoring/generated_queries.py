"""Random queries over a table of orders, built from every clause that chooses or combines rows."""

import numpy as np
import pandas as pd

CONDITIONS = [
    "status = 'paid'",
    "amount > 25",
    "day % 3 <> 0",
    "cust < 20 AND amount < 70",
    "region <> 'South' OR amount > 40",
    "y IS NOT NULL",
    "y > -8",
    "amount > (SELECT avg(amount) FROM source WHERE status = 'void') - 15",
]
WINDOWS = [
    "sum(amount) OVER (PARTITION BY cust)",
    "avg(amount) OVER (PARTITION BY region, status)",
    "lag(amount, 1, 0) OVER (PARTITION BY cust ORDER BY id)",
    "rank() OVER (ORDER BY day)",
    "count(*) OVER (PARTITION BY status ORDER BY id ROWS 5 PRECEDING)",
]
NUMBER = "row_number() OVER (PARTITION BY cust ORDER BY id)"
COLUMNS = "id, cust, region, status, day, amount, y"


def orders(n=400, seed=0):
    """Orders of 30 customers, a few of whom have no outcome yet."""
    random = np.random.default_rng(seed)
    cust = random.integers(0, 30, n)
    return pd.DataFrame(
        {
            "id": [f"o{row:03}" for row in random.permutation(n)],
            "cust": cust,
            "region": np.array(["North", "South", "West"])[cust % 3],
            "status": random.choice(["paid", "void", "Paid "], n, p=[0.6, 0.3, 0.1]),
            "day": random.integers(1, 40, n),
            "amount": random.gamma(4, 10, n).round(2),
            "y": np.where(cust % 11 == 5, np.nan, random.normal(0, 10, n)),
        }
    )


class QueryBuilder:
    """Stacks steps. Each keeps COLUMNS, with one row for an `id`, and folds what it computes into `f`."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.ctes = []
        self.steps = []

    def query(self):
        table = f"(SELECT {self.pick(['*', COLUMNS])}, amount / 10 AS f FROM source)"
        for _ in range(self.random.integers(1, 5)):
            step = self.pick(
                [self.filtered, self.filtered, self.windowed, self.joined, self.combined, self.looked_up]
            )
            table = self.named(step(table))
        final = self.pick([self.filtered, self.windowed, self.joined, self.grouped])(table)
        ctes = f"WITH {', '.join(self.ctes)} " if self.ctes else ""
        return f"{ctes}SELECT id, f, y FROM ({final})" if self.random.random() < 0.3 else ctes + final

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def named(self, select):
        if self.random.random() < 0.4:
            return f"({select})"
        self.ctes.append(f"t{len(self.ctes)} AS ({select})")
        return f"t{len(self.ctes) - 1}"

    def where(self):
        return f" WHERE {self.pick(CONDITIONS)}" if self.random.random() < 0.6 else ""

    def filtered(self, table):
        return self.pick(
            [
                f"SELECT * FROM {table} WHERE {self.pick(CONDITIONS)}",
                f"SELECT {COLUMNS}, f FROM {table} WHERE {self.pick(CONDITIONS)}",
                f"SELECT DISTINCT {COLUMNS}, f FROM {table}{self.where()}",
                f"SELECT DISTINCT ON (cust, day) * FROM {table}{self.where()} ORDER BY id",
                f"SELECT * FROM {table}{self.where()} QUALIFY {NUMBER} < 9",
                f"SELECT * FROM {table}{self.where()} ORDER BY amount DESC, id LIMIT 150",
                f"SELECT * FROM {table} LIMIT 200 OFFSET 3",
                f"SELECT * FROM {table} USING SAMPLE {self.pick(['70% (bernoulli, 7)', '180 ROWS'])}",
            ]
        )

    def windowed(self, table):
        feature = f"f + {self.pick(WINDOWS)} / 7 AS f"
        items = self.pick([f"{COLUMNS}, {feature}", f"* REPLACE ({feature})"])
        return f"SELECT {items} FROM {table}{self.where()}"

    def summary(self, table):
        rows = self.pick(
            [table, "source", self.named(f"SELECT DISTINCT cust, day, 1 AS amount FROM {table}")]
        )
        where = self.where() if rows in (table, "source") else ""
        having = self.pick(["", "", " HAVING count(*) > 2"])
        value = self.pick(["sum(amount)", "count(*)", "max(day)"])
        return self.named(f"SELECT cust, {value} AS total FROM {rows}{where} GROUP BY cust{having}")

    def joined(self, table):
        own = ", ".join(f"a.{name}" for name in COLUMNS.split(", "))
        where = self.pick(["", " WHERE a.amount > 20", " WHERE a.y IS NOT NULL"])
        if self.random.random() < 0.3:
            return (
                f"SELECT {own}, a.f + b.amount / 9 AS f FROM {table} a, source b "
                "WHERE a.cust = b.cust AND b.id = (SELECT min(id) FROM source c WHERE c.cust = b.cust)"
            )
        join = f"{self.pick(['JOIN', 'LEFT JOIN'])} {self.summary(table)} b "
        join += self.pick(["USING (cust)", "ON a.cust = b.cust"])
        return f"SELECT {own}, a.f + coalesce(total, 0) / 9 AS f FROM {table} a {join}{where}"

    def looked_up(self, table):
        count = f"(SELECT count(*) FROM {table} b WHERE b.cust = a.cust AND b.day < a.day)"
        mean = f"(SELECT avg(amount) FROM {self.pick([table, 'source'])}{self.where()})"
        return f"SELECT {COLUMNS}, f + {self.pick([count, mean])} / 3 AS f FROM {table} a{self.where()}"

    def combined(self, table):
        rows = f"SELECT {COLUMNS}, f FROM {table}"
        return self.pick(
            [
                f"{rows} WHERE day < 20 UNION ALL SELECT {COLUMNS}, 2 * f FROM {table} WHERE day >= 20",
                f"{rows} WHERE day < 30 UNION {rows} WHERE day > 10",
                f"{rows} EXCEPT {rows} WHERE day < 9",
                f"{rows} WHERE day > 4 INTERSECT {rows}{self.where()}",
            ]
        )

    def grouped(self, table):
        keys = self.pick(["cust", "1", "ALL"])
        having = self.pick(["", " HAVING count(*) > 1", " HAVING avg(y) > -5"])
        items = "'c' || cust AS id, sum(f) AS f, avg(y) AS y"
        return f"SELECT {items} FROM {table}{self.where()} GROUP BY {keys}{having}"
