"""Random valid DuckDB queries over a few tables whose column names overlap."""

import random

TABLES = {"t": ["a", "b", "c", "g"], "u": ["a", "d", "e", "h"], "v": ["a", "b", "f", "i"]}


class Generator:
    """With `plain`, it keeps to the shapes that sqlglot's own lineage gets right."""

    def __init__(self, seed, *, plain=False):
        self.random = random.Random(seed)
        self.plain = plain
        self.relations = dict(TABLES)

    def statement(self):
        ctes = []
        for name in self.random.sample(["c1", "c2", "c3"], self.random.randint(0, 3)):
            sql, self.relations[name] = self.query(1)
            ctes.append(f"{name} as ({sql})")
        sql, names = self.query(2)
        return (f"with {', '.join(ctes)} {sql}" if ctes else sql), names

    def query(self, depth):
        sql, names = self.select(depth)
        if self.random.random() > 0.25:
            return sql, names
        other, others = self.select(depth - 1)
        if not self.plain and self.random.random() < 0.5:
            return f"{sql} union all by name {other}", list(dict.fromkeys(names + others))
        return f"{sql} union all select {', '.join(self.random.choices(others, k=len(names)))} from ({other}) o", names

    def item(self, depth, alias):
        if depth > 0 and self.random.random() < 0.4:
            sql, names = self.query(depth - 1)
            sql = f"({sql})"
        else:
            sql, names = self.random.choice(list(self.relations.items()))
        if not self.plain and self.random.random() < 0.2:
            renamed = f"n{self.random.randrange(10**6)}"
            return f"{sql} as {alias} ({renamed})", [renamed, *names[1:]]
        return f"{sql} as {alias}", names

    def select(self, depth):
        sides = {alias: self.item(depth, alias) for alias in ("l", "r")[: self.random.randint(1, 2)]}
        names = {alias: side[1] for alias, side in sides.items()}
        source = sides["l"][0]
        if "r" in sides:
            left, right = (self.random.choice(names[alias]) for alias in "lr")
            source += f" {self.random.choice(['', 'left', 'full'])} join {sides['r'][0]} on l.{left} = r.{right}"
        every = [name for columns in names.values() for name in columns]
        usable = [f"{alias}.{name}" for alias, columns in names.items() for name in columns]
        usable += [name for name in every if every.count(name) == 1]
        items = self.items(names, usable, every)
        where = f" where {self.random.choice(usable)} > 0" if self.random.random() < 0.3 else ""
        return f"select {', '.join(text for text, _ in items)} from {source}{where}", [n for _, ns in items for n in ns]

    def items(self, names, usable, taken):
        items, usable = [], list(usable)
        starred = []
        if self.random.random() < 0.4:
            alias = self.random.choice(list(names))
            dropped, *starred = names[alias] if len(names[alias]) > 1 else [None, *names[alias]]
            items.append((f"{alias}.*" + (f" exclude ({dropped})" if dropped else ""), starred))
        free = [name for name in "abcdefwxyz" if name not in starred] or ["k" + str(len(starred))]
        for name in self.random.sample(free, min(len(free), self.random.randint(1, 3))):
            expression = self.expression(usable)
            items.append((f"{expression} as {name}", [name]))
            if not self.plain and name not in taken and "select" not in expression:
                usable.append(name)
        return items

    def expression(self, usable):
        forms = ["{}", "{}", "{} + {}", "coalesce({}, {})", "case when {} > 0 then {} else {} end", "7"]
        if not self.plain:
            forms += ["(select max(s.h) from u as s where s.e = {q})", "(select max(s.i) + {q} from v as s)"]
        qualified = self.random.choice([name for name in usable if "." in name])
        return self.random.choice(forms).format(*self.random.choices(usable, k=3), q=qualified)
