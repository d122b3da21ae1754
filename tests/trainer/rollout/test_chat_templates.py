"""Every chat template that TRL ships, against replies that are written out here, and the faults of other templates."""

import datetime
import re

import pytest

from hintrl.config.prompt_settings import Example, PromptConfig
from hintrl.records.group import Hint
from hintrl.records.problem import Problem, Turn
from hintrl.rollout.prompts import PromptBuilder
from hintrl_client import InputError
from tests.support import models, templates

R1_END = "<｜end▁of▁sentence｜>"
# By the first pattern that matches a template's name: its stop token, and what precedes that in a reply with the
# answer A, and in one that also has the thought T. A family without a place for thoughts gets the solution's tags.
TAGGED = "<think>T</think>A"
FAMILIES = {
    "cohere2": ("<|END_OF_TURN_TOKEN|>", "A<|END_RESPONSE|>", f"{TAGGED}<|END_RESPONSE|>"),
    "cohere": ("<|END_OF_TURN_TOKEN|>", "A", TAGGED),
    "deepseek(_r1_distill|v3)$": (R1_END, "\n</think>\n\nA", "T</think>A"),
    "deepseekv4": (R1_END, "</think>A", "T</think>A"),
    "deepseek": (R1_END, "A", TAGGED),
    "diffusion_gemma|gemma4_v5": ("<turn|>", "A", "<|channel>thought\nT\n<channel|>A"),
    "gemma4": ("<turn|>", "A", TAGGED),
    "gemma": ("<end_of_turn>", "A", TAGGED),
    "glm4moe": ("<|user|>", "\n<think></think>\nA", "\n<think>T</think>\nA"),
    "glm": ("<|user|>", "</think>A", "T</think>A"),
    "gptoss": (
        "<|return|>",
        "<|channel|>final<|message|>A",
        "<|channel|>analysis<|message|>T<|end|><|start|>assistant<|channel|>final<|message|>A",
    ),
    "inkling": (
        "<|content_model_end_sampling|>",
        "<|content_text|>A<|end_message|>",
        "<|content_thinking|>T<|end_message|><|message_model|><|content_text|>A<|end_message|>",
    ),
    "laguna_v4": ("</assistant>", "</think>A", "T</think>A"),
    "laguna_v3": ("</assistant>", "A", TAGGED),
    "laguna": ("</assistant>", "\nA\n", f"\n{TAGGED}\n"),
    "lfm2_2_5_v3": ("<|im_end|>", "</think>A", "T</think>A"),
    "llama3": ("<|eot_id|>", "A", TAGGED),
    "mistral_(large|medium)": ("<EOS>", "A", "[THINK]T[/THINK]A"),
    "mistral_v3": ("<EOS>", "A", TAGGED),
    "mistral": ("<EOS>", " A", f" {TAGGED}"),
    "muse": ("<|eot|>", " to=user<|message|>A", " to=self<|message|>T<|eom|><|start|>assistant to=user<|message|>A"),
    "nemotron_3_(nano|super)": ("<|im_end|>", "\n</think>\nA", "T\n</think>\nA"),
    "nemotron": ("<|im_end|>", "</think>A", "T</think>A"),
    "olmo3_think": ("<EOS>", "\n</think>\n\nA", "T</think>A"),
    r"olmo3_instruct(_v\d)?\Z": ("<EOS>", "A", TAGGED),
    "phi3|phi4_mini": ("<|end|>", "A", TAGGED),
    "qwen3(_instruct_2507)?_v2|qwen3$": ("<|im_end|>", "<think>\n\n</think>\n\nA", "<think>\nT\n</think>\n\nA"),
    "qwen3_(5_think|6|8|thinking)": ("<|im_end|>", "\n</think>\n\nA", "T\n</think>\n\nA"),
    "smolvlm_v2": ("<end_of_utterance>", " A", f" {TAGGED}"),
    "lfm2|olmo3|phi4|qwen|smollm2": ("<|im_end|>", "A", TAGGED),
}
TAKES_ONLY_PARTS = "idefics|llava|smolvlm$"
TAKES_NO_SYSTEM = "gemma$|mistral_v3"

EXAMPLE = Example(question="Shown question", hint="Shown hint", response="Shown reply")
PROBLEM = Problem("Asked", "1", earlier_turns=(Turn("user", "Earlier question"), Turn("assistant", "Earlier reply")))


def matches(pattern, name):
    """`$` also admits TRL's variant for training, and `\\Z` does not."""
    return re.match(pattern.replace("$", "(_training)?$"), name)


def builder(template, stop_tokens=(), **settings):
    return PromptBuilder(PromptConfig(**settings), templates.tokenizer(template), stop_tokens=stop_tokens)


@pytest.mark.parametrize("name", templates.NAMES)
def test_each_of_trls_templates_gives_the_right_prompt_stop_and_reply_or_advice(name):
    source, system = templates.source(name), "Instruction"
    if matches(TAKES_ONLY_PARTS, name):
        with pytest.raises(InputError, match=r"prompt\.chat = false"):
            builder(source)
        return
    if matches(TAKES_NO_SYSTEM, name):
        with pytest.raises(InputError, match=r"Set prompt\.system = ''"):
            builder(source)
        system = ""
    made = builder(source, system=system, examples=[EXAMPLE])
    tokenizer, prompt = made.tokenizer, made.build(PROBLEM, Hint("Clue"))

    turns = [("system", system), ("user", "Shown question\nHint: Shown hint"), ("assistant", "Shown reply")]
    turns += [*PROBLEM.earlier_turns, ("user", "Asked\nHint: Clue")]
    chat = [{"role": role, "content": content} for role, content in turns if content]
    expected = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    assert all(turn["content"] in expected for turn in chat)
    if made.date in (None, datetime.date.today()):  # or midnight has just passed
        assert list(prompt) == tokenizer.encode(expected, add_special_tokens=False)

    stop, plain, reasoned = next(family for pattern, family in FAMILIES.items() if matches(pattern, name))
    assert set(tokenizer.convert_ids_to_tokens(list(made.stop))) == {stop, "<EOS>"}
    for solution, reply in (("A", plain), (TAGGED, reasoned), (reasoned, reasoned)):
        assert list(made.response(solution, prompt)) == tokenizer.encode(reply + stop, add_special_tokens=False)


def test_trl_ships_its_templates_where_they_are_looked_for():
    assert {"gptoss", "inkling", "qwen3"} < set(templates.NAMES)


def test_an_end_of_turn_that_is_not_special_still_stops():
    made = PromptBuilder(PromptConfig(), templates.tokenizer(templates.source("laguna"), special=False))
    assert made.tokenizer.convert_tokens_to_ids("</assistant>") in made.stop


def test_a_token_that_closes_thinking_never_stops_whoever_asks_for_it(caplog):
    tokenizer = templates.tokenizer(templates.source("inkling"))
    closer = tokenizer.convert_tokens_to_ids("<|end_message|>")
    assert closer not in PromptBuilder(PromptConfig(), tokenizer, eos_ids=[closer]).stop
    assert "EOS <|end_message|> also closes its thinking" in caplog.text
    with pytest.raises(InputError, match="would end before its answer"):
        PromptBuilder(PromptConfig(), tokenizer, stop_tokens=["<|end_message|>"])


def loop(body, prompt="<|bot|>"):
    return "{% for m in messages %}" + body + "{% endfor %}{% if add_generation_prompt %}" + prompt + "{% endif %}"


TURN = "{{ '<|bot|>' if m.role == 'assistant' else '<|user|>' }}{{ m.content }}<|end|>"


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("{% if m.role != 'system' %}" + TURN + "{% endif %}", r"leaves out the system message\. Set prompt\.system"),
        ("{% if m.role != 'user' %}" + TURN + "{% endif %}", r"leaves out the question\. With prompt\.chat = false"),
        ("{% if loop.first or loop.last %}" + TURN + "{% endif %}", r"out one of prompt\.examples\. Leave"),
        ("{{ m.content.splitlines()[0] }}<|end|>", "leaves out the hint"),
        ("{% if m.thinking %}<|bot|>{{ m.thinking }}<|end|>{% endif %}" + TURN, "both its thinking and its reply"),
        ("{{ m.content + 1 }}", "refuses the prompt"),
    ],
)
def test_a_template_that_would_spoil_a_run_is_refused_with_advice(body, complaint):
    with pytest.raises(InputError, match=complaint):
        builder(loop(body), examples=[EXAMPLE])


def test_a_run_that_began_with_such_a_template_is_only_warned(caplog):
    tokenizer = templates.tokenizer(loop("{% if m.role != 'system' %}" + TURN + "{% endif %}"))
    made = PromptBuilder(PromptConfig(), tokenizer, resuming=True)
    assert made.decode(made.encode("Q")) == "<|user|>Q<|end|><|bot|>"
    assert "leaves out the system message" in caplog.text


@pytest.mark.parametrize(
    ("source", "roles", "complaint"),
    [
        (loop("{% if loop.last %}" + TURN + "{% endif %}"), "user assistant", "leaves out an earlier user turn"),
        (templates.source("gemma"), "system", "System role not supported"),
        (templates.source("gemma3"), "user", "must alternate"),
        (templates.source("gptoss"), "user assistant system", "leaves out an earlier system turn"),
    ],
    ids=["last turn only", "gemma", "gemma3", "gptoss"],
)
def test_earlier_turns_that_the_template_drops_or_refuses_are_named_by_their_row(source, roles, complaint):
    problem = Problem("Q", "1", file="f.jsonl", row=7, earlier_turns=tuple(Turn(role, "x") for role in roles.split()))
    with pytest.raises(InputError, match=rf"f\.jsonl, row 7 .*{complaint}.*Join them"):
        builder(source, system="").lengths([(Problem("Q", "1"), None), (problem, None)])


@pytest.mark.parametrize(
    ("name", "arguments", "complaint"),
    [
        ("qwen3", {"reasoning_content": "x"}, "would do nothing"),  # only a variable of the template's own
        ("gptoss", {"thinking": False}, "would do nothing"),  # only a field of messages
        ("qwen2_5", {"enable_thinking": False}, "would do nothing"),
        ("qwen3", {"enable_thinking": "false"}, "write false, without quotes"),
        ("qwen3", {"add_generation_prompt": False}, "multiple values"),
        ("qwen3", {"enable_thinking": True}, None),  # the default
        ("gptoss", {"reasoning_effort": "high"}, None),
        ("qwen3_6", {"preserve_thinking": True}, None),
    ],
)
def test_an_argument_is_refused_unless_it_does_what_it_says(name, arguments, complaint):
    if complaint:
        with pytest.raises(InputError, match=complaint):
            builder(templates.source(name), template_args=arguments)
    else:
        made, chat = builder(templates.source(name), system="", template_args=arguments), [PROBLEM.earlier_turns[0]]
        messages = [turn._asdict() for turn in chat]
        expected = made.tokenizer.apply_chat_template(messages, add_generation_prompt=True, **arguments)["input_ids"]
        assert len(made.encode(chat[0].content)) == len(expected)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("gptoss", "Current date: 2024-03-01"),
        ("llama3_2", "Today Date: 01 Mar 2024"),
        ("muse_spark", "2024-03-01"),
        ("mistral_medium_3_5_v2", "2024-02-29"),  # it works out yesterday's date
    ],
)
def test_a_template_reads_the_date_of_the_settings_and_not_the_clock(name, written):
    made = builder(templates.source(name), system="", date=datetime.date(2024, 3, 1))
    prompt = made.decode(made.encode("Q"))
    assert written in prompt
    assert str(datetime.date.today()) not in prompt


def test_examples_whose_thinking_the_template_leaves_out_give_a_warning(caplog):
    builder(templates.source("qwen3"), examples=[Example(question="Q", response=TAGGED)])
    assert "leaves out the thinking of prompt.examples" in caplog.text


def test_a_reply_that_ends_in_plain_text_gets_eos_and_a_warning(caplog):
    tokenizer = models.tokenizer()
    tokenizer.chat_template = loop("{{ m.role }}: {{ m.content }}\n##\n", "assistant:")
    made = PromptBuilder(PromptConfig(), tokenizer)
    assert made.decode(made.response("A", made.encode("Q"))) == " A\n##</s>"
    assert "only EOS ends a response" in caplog.text
