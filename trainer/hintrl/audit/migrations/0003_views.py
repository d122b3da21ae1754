"""Views for the questions in docs/cookbook.md."""

from alembic import op

revision = "audit_0003"
down_revision = "audit_0002"

_VIEWS = {
    "rescues_by_step": """
        SELECT run_id, step, count(*) AS retried, count(CASE WHEN correct > 0 THEN 1 END) AS rescued,
               avg(CASE WHEN correct > 0 THEN 1.0 ELSE 0.0 END) AS rescue_rate
        FROM group_totals WHERE (stage > 1 OR guidance = 'hint') AND final GROUP BY run_id, step""",
    "hint_outcomes": """
        SELECT t.run_id, t.problem_id, t.guidance, g.hint, count(*) AS tries,
               count(CASE WHEN t.correct > 0 THEN 1 END) AS rescues,
               1.0 * sum(t.correct) / sum(t.samples) AS accuracy, avg(g.hint_gap) AS hint_gap
        FROM group_totals t JOIN rollout_groups g ON g.id = t.group_id
        WHERE t.hinted GROUP BY t.run_id, t.problem_id, t.guidance, g.hint""",
    "problem_outcomes": """
        SELECT run_id, problem_id, count(CASE WHEN stage = 1 THEN 1 END) AS visits,
               sum(samples) AS samples, sum(correct) AS correct,
               sum(CASE WHEN hinted THEN 0 ELSE samples END) AS plain_samples,
               sum(CASE WHEN hinted THEN 0 ELSE correct END) AS plain_correct,
               min(CASE WHEN hinted AND (stage > 1 OR guidance = 'hint') AND correct > 0 THEN step END)
                   AS first_rescued,
               min(CASE WHEN NOT hinted AND correct > 0 THEN step END) AS first_solved_alone,
               max(CASE WHEN NOT hinted AND correct > 0 THEN step END) AS last_solved_alone
        FROM group_totals WHERE samples > 0 GROUP BY run_id, problem_id""",
    "learnt_problems": """
        SELECT o.*, p.question FROM problem_outcomes o JOIN problems p ON p.id = o.problem_id
        WHERE o.first_solved_alone > o.first_rescued""",
    "unsolved_problems": """
        SELECT o.run_id, o.problem_id, o.samples, p.question,
               (SELECT g.answer FROM rollout_groups g WHERE g.id =
                   (SELECT max(t.group_id) FROM group_totals t
                    WHERE t.run_id = o.run_id AND t.problem_id = o.problem_id)) AS gold,
               (SELECT r.extracted FROM group_totals t JOIN rollouts r ON r.group_id = t.group_id
                WHERE t.run_id = o.run_id AND t.problem_id = o.problem_id
                  AND r.extracted IS NOT NULL AND r.source = 'policy'
                GROUP BY r.extracted ORDER BY count(*) DESC, r.extracted LIMIT 1) AS commonest_answer
        FROM problem_outcomes o JOIN problems p ON p.id = o.problem_id WHERE o.correct = 0""",
    "hinted_and_plain": """
        SELECT run_id, step, hinted, sum(samples) AS samples, 1.0 * sum(correct) / sum(samples) AS accuracy,
               sum(surprisal) / sum(tokens) AS entropy, 1.0 * sum(tokens) / sum(samples) AS length,
               1.0 * sum(cut_off) / sum(samples) AS cut_off_rate, 1.0 * sum(unboxed) / sum(samples) AS unboxed_rate
        FROM group_totals WHERE samples > 0 GROUP BY run_id, step, hinted""",
    "run_efficiency": """
        SELECT r.id AS run_id, r.name, r.method, t.samples, t.valid_samples, t.tokens, m.hours,
               t.valid_samples / nullif(m.hours, 0) AS valid_per_hour,
               1000.0 * t.valid_samples / nullif(t.tokens, 0) AS valid_per_1000_tokens
        FROM runs r
        JOIN (SELECT run_id, sum(samples) AS samples, sum(tokens) AS tokens,
                     sum(CASE WHEN used AND correct > 0 THEN samples ELSE 0 END) AS valid_samples
              FROM group_totals GROUP BY run_id) t ON t.run_id = r.id
        LEFT JOIN (SELECT run_id, sum(value) / 3600 AS hours FROM metrics
                   WHERE name IN ('time_step', 'time_audit') GROUP BY run_id) m ON m.run_id = r.id""",
    "reward_and_held_out": """
        SELECT e.run_id, e.dataset, e.step, e.value AS held_out,
               (SELECT avg(m.value) FROM metrics m WHERE m.run_id = e.run_id AND m.name = 'reward'
                AND m.step BETWEEN e.step - 4 AND e.step + 5) AS reward
        FROM evaluations e WHERE e.metric = 'pass@1'""",
    "grader_timeouts": """
        SELECT t.run_id, t.step, t.slot, t.stage, t.problem_id, r.id AS rollout_id, r.extracted
        FROM group_totals t JOIN rollouts r ON r.group_id = t.group_id
        WHERE t.timeouts > 0 AND r.status = 'timeout'""",
}


def upgrade() -> None:
    for name, query in _VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
