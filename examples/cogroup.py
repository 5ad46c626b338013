"""A reducer that totals what each product has sold. Input 1 is the products, and input 2 the orders."""

import itertools
import sys

lines = (line.rstrip("\n").split("\t") for line in sys.stdin)
for _key, group in itertools.groupby(lines, key=lambda fields: fields[0]):
    name, sold = None, 0
    for _key, source, *row in group:
        if source == "1":
            name = row[1]
        else:
            sold += int(row[3])
    if name is None:
        print("reporter:counter:orders,unknown products,1", file=sys.stderr)
    else:
        print(name, sold, sep="\t")
