import pytest
from tokenizers import normalizers

from hintrl.config.prompt_settings import Example, PromptConfig
from hintrl.records.group import Hint
from hintrl.records.problem import Problem, Turn
from hintrl.rollout.prompt_limits import PromptLimit
from hintrl.rollout.prompts import PromptBuilder, load_prompts
from hintrl_client import InputError
from tests.support import models

EXAMPLES = [Example(question="Q1", response="R1"), Example(question="Q2", hint="H2", response="R2")]


def prompts(chat=True, **settings):
    return PromptBuilder(PromptConfig(**{"system": "S"} | settings), models.tokenizer(chat=chat))


def test_a_chat_prompt_has_the_examples_and_then_the_hinted_question():
    made = prompts(examples=EXAMPLES)
    turns = ["s:S", "u:Q1", "a:R1", "u:Q2\nHint: H2", "a:R2", "u:Q\nHint: H"]
    assert made.decode(made.encode("Q", "H")) == "<s>" + "".join(f"<|user|>{t}<|end|>" for t in turns) + "<|user|>a:"


def test_a_base_model_gets_plain_text_whose_examples_end_in_eos():
    made = prompts(chat=False, examples=EXAMPLES[:1])
    assert made.decode(made.encode("Q")) == "<s>S\n\nProblem: Q1\nSolution: R1</s>\n\nProblem: Q\nSolution:"


@pytest.mark.parametrize("chat", [True, False])
def test_there_is_one_bos(chat):
    assert prompts(chat).encode("Q").count(models.BOS) == 1


def test_braces_and_placeholders_in_a_question_stay_as_they_are():
    made = prompts(hinted="Given {hint}, \\boxed{} {question}")
    assert "Given \\1 {question}, \\boxed{} \\frac{a}{b} {hint}" in made.decode(
        made.encode("\\frac{a}{b} {hint}", "\\1 {question}")
    )


def test_a_special_token_spelt_in_a_question_does_not_end_the_turn():
    made = prompts()
    tokens = made.encode("What is <|end|> for?", "See </s>.")
    assert (tokens.count(models.END), tokens.count(models.EOS)) == (2, 0)
    assert "What is <|end|> for?\nHint: See </s>." in made.decode(tokens)


def test_template_arguments_reach_the_template_and_a_misspelt_one_is_refused():
    thinking, plain = prompts(template_args={"enable_thinking": True}), prompts()
    assert thinking.opens_thinking(thinking.encode("Q"))
    assert not plain.opens_thinking(plain.encode("Q"))
    with pytest.raises(InputError, match="enable_thinkng would do nothing"):
        prompts(template_args={"enable_thinkng": True})


def test_a_template_that_refuses_a_system_message_is_explained():
    tokenizer = models.tokenizer()
    tokenizer.chat_template = "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}"
    tokenizer.chat_template += models.TEMPLATE
    with pytest.raises(InputError, match=r"no system.*prompt\.system"):
        PromptBuilder(PromptConfig(), tokenizer).encode("Q")


def test_every_declared_eos_and_the_end_of_a_turn_stop_a_response(tmp_path):
    network = models.network()
    network.generation_config.eos_token_id = [40, 41]
    network.save_pretrained(tmp_path)
    models.tokenizer().save_pretrained(tmp_path)
    made, context = load_prompts(str(tmp_path), PromptConfig(), ["\n"])
    assert made.stop == {models.EOS, models.END, 40, 41, models.VOCABULARY.index("\n")}
    assert context == 2048
    with pytest.raises(InputError, match="'ab' is 2 tokens"):
        load_prompts(str(tmp_path), PromptConfig(), ["ab"])


def test_the_limit_leaves_room_for_the_response_and_counts_the_hint():
    made, problem = prompts(), Problem("Q", "1", row=7)
    limit = PromptLimit.of(2048, len(made.encode("Q")) + 30, 30, "rollout.max_tokens")
    limit.check(made, [(problem, [])])
    with pytest.raises(InputError, match=r"row 7.*lower rollout\.max_tokens"):
        limit.check(made, [(problem, [Hint("H")])])
    with pytest.raises(InputError, match="leaves no room"):
        PromptLimit.of(2048, 1024, 1024, "rollout.max_tokens")


@pytest.mark.parametrize("chat", [True, False])
@pytest.mark.parametrize("normalizer", [None, normalizers.NFKC(), normalizers.Replace("a", "aaaa")])
def test_lengths_are_exact_above_the_threshold_and_never_too_low_below_it(chat, normalizer):
    made = prompts(chat, examples=EXAMPLES)
    made.tokenizer.backend_tokenizer.normalizer = normalizer
    texts = ["Q", "a" * 90, "12" * 40, "What is <|end|>?", "\ufdfa" * 9, "求 x", "\ufdd0"]
    hints = [None, Hint("See </s>."), Hint("a" * 30, is_prefix=True)]
    cases = [(Problem(text, "A", kind), hint) for text in texts for kind in ("math", "choice") for hint in hints]
    true = [len(made.build(*case)) for case in cases]
    assert made.lengths(cases) == true
    for threshold in range(50, 300, 25):
        for found, length in zip(made.lengths(cases, exact_above=threshold), true, strict=True):
            assert found == length or length <= found <= threshold


TALK = Problem(
    "Q",
    "1",
    earlier_turns=(Turn("system", "Base 2."), Turn("user", "U<|end|>"), Turn("assistant", "A</s>")),
)


@pytest.mark.parametrize(
    ("hint", "last"), [(None, "Q?"), (Hint("H"), "Q\nHint: H"), (Hint("P", is_prefix=True), "Q\nA solution begins: P")]
)
def test_earlier_turns_follow_the_examples_as_real_turns_and_join_the_system_message(hint, last):
    chat, plain = (prompts(chat, examples=EXAMPLES[:1], plain="{question}?") for chat in (True, False))
    turns = ["s:S\n\nBase 2.", "u:Q1?", "a:R1", "u:U<|end|>", "a:A</s>", f"u:{last}"]
    tokens = chat.build(TALK, hint)
    assert chat.decode(tokens) == "<s>" + "".join(f"<|user|>{turn}<|end|>" for turn in turns) + "<|user|>a:"
    assert (tokens.count(models.END), tokens.count(models.EOS)) == (6, 0)
    assert chat.lengths([(TALK, hint)]) == [len(tokens)]

    tokens = plain.build(TALK, hint)
    assert plain.decode(tokens) == (
        "<s>S\n\nBase 2.\n\nProblem: Q1?\nSolution: R1</s>\n\nProblem: U<|end|>\nSolution: A</s></s>"
        f"\n\nProblem: {last}\nSolution:"
    )
    assert (tokens.count(models.END), tokens.count(models.EOS)) == (0, 2)


def test_a_problems_system_turn_stands_alone_without_an_instruction():
    made = prompts(system="")
    assert made.decode(made.build(TALK)).startswith("<s><|user|>s:Base 2.<|end|>")


@pytest.mark.parametrize(
    ("settings", "kind", "answer", "system"),
    [
        ({}, "math", "1", "Solve the problem step by step, and put only the final answer in \\boxed{}."),
        ({}, "text", "a", "Solve the problem step by step, and put only the final answer in \\boxed{}."),
        ({}, "math", "", "Solve the problem step by step."),
        ({}, "puzzle", "", "Solve the problem step by step."),
        ({}, "code", "", "Solve the problem in Python, and put the whole program in one fenced code block at the end."),
        ({"system": "Mine."}, "code", "", "Mine."),
        ({"system": "Mine."}, "math", "", "Mine."),
        ({"system": "Mine.", "code": "Fence it."}, "code", "", "Fence it."),
        ({"system": "Mine.", "code": "Fence it."}, "math", "1", "Mine."),
    ],
)
def test_the_system_message_asks_for_what_the_rows_grader_reads(settings, kind, answer, system):
    stored = PromptConfig(**settings).model_dump()  # as a resume and `hintrl eval` read it
    made = PromptBuilder(PromptConfig(**stored), models.tokenizer(chat=True))
    assert made.decode(made.build(Problem("Q", answer, kind))).startswith(f"<s><|user|>s:{system}<|end|>")
