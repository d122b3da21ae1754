"""Writes train.jsonl and test.jsonl beside this file. The word pairs are model-written, and their choice is seeded.

A question shows two pairs of one rule and a new word. The hint names the rule. The tutorial gets the same problems as
spreadsheets, in which every 25th lacks its hint.
"""

import csv
import json
import random
from pathlib import Path

HELD_OUT = 30
RULES = {
    "Give the past tense.": """
        walk walked, jump jumped, open opened, cook cooked, paint painted, listen listened, climb climbed,
        laugh laughed, wash washed, push pushed, pull pulled, call called, help helped, play played, start started,
        finish finished, visit visited, follow followed, clean cleaned, count counted, borrow borrowed,
        answer answered, enter entered, wait waited, watch watched, kick kicked, land landed, melt melted,
        print printed, repair repaired, shout shouted, touch touched, train trained, turn turned, want wanted,
        bake baked, dance danced, smile smiled, close closed, move moved, save saved, share shared, arrive arrived,
        decide decided, invite invited, promise promised, carry carried, study studied, hurry hurried,
        marry married, stop stopped, drop dropped, plan planned, grab grabbed, eat ate, drink drank, swim swam,
        sing sang, write wrote, drive drove, speak spoke, break broke, choose chose, catch caught, teach taught,
        bring brought, think thought, buy bought, sell sold, tell told, sleep slept, keep kept, build built,
        send sent, grow grew, throw threw, know knew, take took, give gave, find found""",
    "Give the plural.": """
        apple apples, river rivers, window windows, garden gardens, pencil pencils, bottle bottles, table tables,
        chair chairs, cloud clouds, tiger tigers, rabbit rabbits, lemon lemons, basket baskets, candle candles,
        engine engines, island islands, jacket jackets, kitten kittens, ladder ladders, mirror mirrors,
        onion onions, pillow pillows, robot robots, spoon spoons, tunnel tunnels, village villages, wallet wallets,
        anchor anchors, blanket blankets, carrot carrots, desk desks, eagle eagles, forest forests, guitar guitars,
        hammer hammers, insect insects, kettle kettles, lamp lamps, magnet magnets, needle needles, ocean oceans,
        planet planets, rocket rockets, shirt shirts, tower towers, violin violins, wheel wheels, zebra zebras,
        fox foxes, bus buses, church churches, dish dishes, bench benches, peach peaches, bush bushes, city cities,
        baby babies, lady ladies, berry berries, story stories, puppy puppies, library libraries, factory factories,
        leaf leaves, wolf wolves, knife knives, shelf shelves, wife wives, child children, mouse mice, tooth teeth,
        foot feet, woman women, goose geese, potato potatoes, tomato tomatoes, hero heroes, monkey monkeys,
        valley valleys, toy toys""",
    "Give the capital.": """
        France Paris, Germany Berlin, Italy Rome, Spain Madrid, Portugal Lisbon, Greece Athens, Austria Vienna,
        Poland Warsaw, Hungary Budapest, Norway Oslo, Sweden Stockholm, Finland Helsinki, Denmark Copenhagen,
        Ireland Dublin, Belgium Brussels, Switzerland Bern, Russia Moscow, Romania Bucharest, Bulgaria Sofia,
        Serbia Belgrade, Croatia Zagreb, Latvia Riga, Estonia Tallinn, Lithuania Vilnius, Belarus Minsk,
        Iceland Reykjavik, Albania Tirana, Slovakia Bratislava, Slovenia Ljubljana, Scotland Edinburgh,
        Wales Cardiff, England London, Turkey Ankara, Japan Tokyo, China Beijing, Thailand Bangkok, Vietnam Hanoi,
        Nepal Kathmandu, Pakistan Islamabad, Bangladesh Dhaka, Afghanistan Kabul, Iran Tehran, Iraq Baghdad,
        Syria Damascus, Lebanon Beirut, Jordan Amman, Qatar Doha, Oman Muscat, Armenia Yerevan, Azerbaijan Baku,
        Uzbekistan Tashkent, Philippines Manila, Egypt Cairo, Kenya Nairobi, Ghana Accra, Nigeria Abuja,
        Senegal Dakar, Morocco Rabat, Tunisia Tunis, Algeria Algiers, Libya Tripoli, Sudan Khartoum, Uganda Kampala,
        Rwanda Kigali, Zambia Lusaka, Zimbabwe Harare, Angola Luanda, Somalia Mogadishu, Mali Bamako, Canada Ottawa,
        Cuba Havana, Jamaica Kingston, Peru Lima, Chile Santiago, Ecuador Quito, Venezuela Caracas,
        Uruguay Montevideo, Nicaragua Managua, Australia Canberra, Fiji Suva""",
    "Give the opposite.": """
        hot cold, big small, fast slow, high low, rich poor, strong weak, wet dry, full empty, early late,
        heavy light, hard soft, long short, thick thin, wide narrow, deep shallow, loud quiet, sour sweet,
        happy sad, good bad, young old, true false, right wrong, near far, up down, inside outside, before after,
        above below, always never, first last, more less, most least, best worst, day night, north south, east west,
        top bottom, front back, summer winter, love hate, war peace, life death, friend enemy, win lose, rise fall,
        begin end, accept reject, increase decrease, include exclude, import export, remember forget,
        arrival departure, success failure, victory defeat, maximum minimum, positive negative, public private,
        major minor, simple complex, cheap expensive, safe dangerous, smooth rough, tight loose, alive dead,
        asleep awake, guilty innocent, ancient modern, visible invisible, possible impossible, legal illegal,
        honest dishonest, active passive, internal external, horizontal vertical, temporary permanent, black white,
        even odd, forward backward, upper lower, inner outer, sunrise sunset""",
}


def question(pair: list[str], shown: list[list[str]], hint: str, rng: random.Random) -> dict[str, str]:
    examples = ", ".join(f"{a} -> {b}" for a, b in rng.sample([each for each in shown if each != pair], 2))
    return {"question": f"{examples}. Next: {pair[0]}", "answer": pair[1], "kind": "text", "hint": hint}


def splits() -> dict[str, list[dict[str, str]]]:
    """No test pair occurs in training, not even as one that is shown."""
    rng, rows = random.Random(0), {"train": [], "test": []}
    for hint, listed in RULES.items():
        pairs = [pair.split() for pair in listed.split(",")]
        rng.shuffle(pairs)
        rows["test"] += [question(pair, pairs[HELD_OUT:], hint, rng) for pair in pairs[:HELD_OUT]]
        rows["train"] += [question(pair, pairs[HELD_OUT:], hint, rng) for pair in pairs[HELD_OUT:]]
    return rows


def spreadsheet(rows: list[dict[str, str]]) -> list[list[str]]:
    cells = [[row["question"], row["answer"], row["hint"] if number % 25 else ""] for number, row in enumerate(rows, 1)]
    return [["Question", "Answer", "Hint"], *cells]


if __name__ == "__main__":
    for name, rows in splits().items():
        Path(__file__).with_name(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        with (Path(__file__).parents[1] / "tutorial" / f"{name}.csv").open("w") as file:
            csv.writer(file, lineterminator="\n").writerows(spreadsheet(rows))
