"""Writes train.jsonl and test.jsonl beside this file: arithmetic word problems with hints and solutions.

The stories, hints and solutions are model-written. The numbers are seeded. Each kind's last phrasing is kept
for the test set, so no test problem shares its story with a training problem.
"""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

NAMES = [
    "Ada",
    "Bo",
    "Chen",
    "Dara",
    "Eli",
    "Femi",
    "Gita",
    "Hugo",
    "Ines",
    "Jon",
    "Kai",
    "Lena",
    "Mira",
    "Noor",
]
THINGS = [
    "apples",
    "marbles",
    "stickers",
    "pencils",
    "shells",
    "cards",
    "buttons",
    "stamps",
    "beads",
    "plums",
]
PER_PHRASING = 7

Numbers = dict[str, int]


def parts(rng: random.Random) -> Numbers:
    a, b, c = rng.randint(5, 15), rng.randint(2, 9), rng.randint(2, 5)
    return {"a": a, "b": b, "c": c, "sum": a + b, "all": a + b + c, "net": a + b - c}


def factors(rng: random.Random) -> Numbers:
    a, b, c = rng.randint(2, 9), rng.randint(3, 9), rng.randint(2, 5)
    return {"a": a, "b": b, "c": c, "product": a * b, "plus": a * b + c, "minus": a * b - c}


@dataclass(frozen=True)
class Kind:
    numbers: Callable[[random.Random], Numbers]
    answer: str
    working: str
    hints: list[str]
    phrasings: list[str]


KINDS = [
    Kind(parts, "sum", "Add the two amounts: {a} + {b} = {sum}.",
         ["The amounts are put together, so add them.", "A total is a sum, so add the amounts."],
         ["{P} has {a} {things} and finds {b} more. How many {things} does {P} have now?",
          "A tin holds {a} red {things} and {b} green ones. How many {things} are in the tin?",
          "In the morning {a} boats left the harbour, and {b} left after lunch. How many boats left that day?",
          "{P} read {a} pages on Monday and {b} pages on Tuesday. How many pages is that?"]),
    Kind(parts, "a", "Subtract what is gone: {sum} - {b} = {a}.",
         ["Some are taken away, so subtract them.", "What is left is a difference, so subtract."],
         ["{P} had {sum} {things} and gave {b} to {Q}. How many {things} does {P} have left?",
          "{sum} birds sat on a wire until {b} flew off. How many birds stayed?",
          "A rope is {sum} metres long. {P} cuts off {b} metres. How many metres remain?",
          "A baker made {sum} rolls and sold {b} of them. How many rolls are unsold?"]),
    Kind(parts, "b", "Subtract the smaller amount from the larger: {sum} - {a} = {b}.",
         ["Comparing amounts asks for their difference, so subtract.", "Subtract the smaller from the larger."],
         ["{P} has {sum} {things} and {Q} has {a}. How many more {things} does {P} have than {Q}?",
          "An oak is {sum} metres tall and a birch is {a} metres tall. How much shorter is the birch?",
          "The home team scored {sum} points and the visitors scored {a}. By how many points did the home team win?",
          "{P} is {a} years old and {Q} is {sum}. How many years older is {Q}?"]),
    Kind(parts, "sum", "Add back what was lost: {a} + {b} = {sum}.",
         ["Work backwards: add what went to what is left.", "To find the start, add back what was taken."],
         ["{P} lost {b} {things} and now has {a}. How many {things} did {P} have at first?",
          "After {b} people got off a bus, {a} were still on it. How many people were on the bus before?",
          "{P} spent {b} dollars and has {a} dollars left. How many dollars did {P} start with?",
          "A tank leaked {b} litres and still holds {a} litres. How many litres did it hold before the leak?"]),
    Kind(parts, "b", "Subtract the start from the end: {sum} - {a} = {b}.",
         ["The missing part is the whole minus the known part, so subtract.", "Subtract the start from the end."],
         ["{P} had {a} {things}. After a gift from {Q}, {P} has {sum}. How many {things} were in the gift?",
          "A kite costs {sum} dollars and {P} has saved {a}. How many more dollars does {P} need?",
          "A plant grew from {a} cm to {sum} cm. How many cm did it grow?",
          "A puzzle has {sum} pieces and {a} are in place. How many pieces must still be added?"]),
    Kind(factors, "product", "Multiply the groups by their size: {a} * {b} = {product}.",
         ["The groups are equal, so multiply.", "Multiply the number of groups by the size of each."],
         ["{P} has {a} bags with {b} {things} in each. How many {things} does {P} have?",
          "A garden has {a} rows of {b} cabbages. How many cabbages grow there?",
          "Each of {a} vans carries {b} crates. How many crates do the vans carry?",
          "A shelf holds {b} books. How many books fit on {a} such shelves?"]),
    Kind(factors, "product", "Multiply the rate by the count: {a} * {b} = {product}.",
         ["The same amount repeats, so multiply.", "Multiply the rate by how often it applies."],
         ["A ticket costs {b} dollars. What do {a} tickets cost, in dollars?",
          "{P} walks {b} km every day. How many km does {P} walk in {a} days?",
          "A machine fills {b} jars a minute. How many jars does it fill in {a} minutes?",
          "{P} earns {b} dollars an hour and works {a} hours. How many dollars does {P} earn?"]),
    Kind(factors, "b", "Divide the total into equal shares: {product} / {a} = {b}.",
         ["Sharing equally is division, so divide.", "Divide the total by the number of shares."],
         ["{a} friends share {product} {things} equally. How many {things} does each friend get?",
          "A plank of {product} cm is sawn into {a} equal pieces. How many cm long is each piece?",
          "{P} paid {product} dollars for {a} identical mugs. How many dollars did one mug cost?",
          "{product} pupils form {a} teams of the same size. How many pupils are in a team?"]),
    Kind(factors, "a", "Divide the total by the size of a group: {product} / {b} = {a}.",
         ["Counting equal groups is division, so divide.", "Divide the total by the size of each group."],
         ["{P} packs {product} {things} into boxes of {b}. How many boxes does {P} fill?",
          "A canoe seats {b} people. How many canoes do {product} people need?",
          "{P} solves {b} riddles a day. How many days will {product} riddles take?",
          "Each cake needs {b} eggs. How many cakes can be made with {product} eggs?"]),
    Kind(factors, "product", "Multiply by the factor: {a} * {b} = {product}.",
         ["Times as many means multiply.", "Scale the smaller amount up: multiply."],
         ["{Q} has {b} {things}. {P} has {a} times as many. How many {things} does {P} have?",
          "A puppy weighs {b} kg and its mother is {a} times as heavy. How many kg does the mother weigh?",
          "A road is {a} times as long as a path of {b} km. How many km long is the road?",
          "A shed is {b} metres high and a tower is {a} times as high. How many metres high is the tower?"]),
    Kind(parts, "all", "Add all the amounts: {a} + {b} + {c} = {all}.",
         ["Every amount counts, so add them all.", "Add all the parts, leaving none out."],
         ["{P} picked {a} roses, {b} tulips and {c} lilies. How many flowers did {P} pick?",
          "A farm keeps {a} hens, {b} goats and {c} cows. How many animals does it keep?",
          "A hike has stages of {a} km, {b} km and {c} km. How many km long is the hike?",
          "{P} buys a lamp for {a} dollars, a hat for {b} and a pen for {c}. How many dollars is the bill?"]),
    Kind(parts, "net", "Add the gain and subtract the loss: {a} + {b} - {c} = {net}.",
         ["Add what arrives, then subtract what leaves.", "Follow the changes in order: add, then subtract."],
         ["{P} had {a} {things}, won {b} and then lost {c}. How many {things} does {P} have now?",
          "A tram carries {a} riders. At a stop {b} get on and {c} get off. How many riders are on it now?",
          "A pond had {a} ducks. Then {b} landed and {c} flew away. How many ducks are on the pond?",
          "A shop had {a} kettles, received {b} more and sold {c}. How many kettles does it have?"]),
    Kind(factors, "plus", "Multiply, then add the extra: {a} * {b} + {c} = {plus}.",
         ["Multiply for the equal groups, then add the extra.", "Multiply first, then add what stands alone."],
         ["{P} has {a} packs of {b} {things} and {c} loose ones. How many {things} does {P} have?",
          "A taxi charges {b} dollars a km plus a fee of {c} dollars. How many dollars is a ride of {a} km?",
          "A hall has {a} rows of {b} chairs and {c} more chairs on the stage. How many chairs are there?",
          "{P} swims {b} laps on each of {a} days, and then {c} more. How many laps is that?"]),
    Kind(factors, "minus", "Multiply, then subtract what is gone: {a} * {b} - {c} = {minus}.",
         ["Multiply to find the total, then subtract what is gone.", "Multiply first, then subtract the loss."],
         ["{P} buys {a} boxes of {b} {things} and gives away {c}. How many {things} are left?",
          "{a} trays hold {b} eggs each, but {c} eggs crack. How many eggs are whole?",
          "{a} pizzas are cut into {b} slices each, and {c} slices are eaten. How many slices remain?",
          "A car park has {a} levels of {b} spaces, and {c} spaces are taken. How many spaces are free?"]),
]  # fmt: skip


def problems(kind: Kind, phrasing: str, rng: random.Random) -> list[dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    while len(found) < PER_PHRASING:
        numbers, (first, second) = kind.numbers(rng), rng.sample(NAMES, 2)
        question = phrasing.format(P=first, Q=second, things=rng.choice(THINGS), **numbers)
        answer = str(numbers[kind.answer])
        if answer not in question.replace(",", " ").replace(".", " ").split():  # copying must not pay
            solution = f"{kind.working.format(**numbers)} The answer is \\boxed{{{answer}}}."
            found[question] = {
                "question": question,
                "answer": answer,
                "hint": rng.choice(kind.hints),
                "solution": solution,
            }
    return list(found.values())


def splits() -> dict[str, list[dict[str, str]]]:
    rng = random.Random(0)
    train = [row for kind in KINDS for phrasing in kind.phrasings[:-1] for row in problems(kind, phrasing, rng)]
    test = [row for kind in KINDS for row in problems(kind, kind.phrasings[-1], rng)]
    return {"train": rng.sample(train, len(train)), "test": rng.sample(test, len(test))}


if __name__ == "__main__":
    for name, rows in splits().items():
        Path(__file__).with_name(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
