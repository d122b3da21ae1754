/* Checks a run of method = "hint" from its audit alone. Every count should be 0.
     hintrl sql --db runs/demo "$(cat examples/check_run.sql)"
   The first count assumes that every problem has a hint, and the second that ratio is not "conditioned". */
WITH scored AS (
    SELECT g.id, g.run_id, g.step, g.slot, g.stage, g.used, count(CASE WHEN r.status = 'correct' THEN 1 END) AS correct
    FROM rollout_groups g JOIN rollouts r ON r.group_id = g.id
    GROUP BY g.id
), offsets AS (
    SELECT id, group_id, reward + bonus - avg(reward + bonus) OVER (PARTITION BY group_id) AS centred
    FROM rollouts WHERE advantage IS NOT NULL
), expected AS (
    SELECT id, centred / (sqrt(sum(centred * centred) OVER g / nullif(count(*) OVER g - 1, 0)) + 1e-4) AS advantage
    FROM offsets WINDOW g AS (PARTITION BY group_id)
)
SELECT
    (SELECT count(*) FROM scored f
     LEFT JOIN scored s ON (s.run_id, s.step, s.slot, s.stage) = (f.run_id, f.step, f.slot, 2)
     WHERE f.stage = 1 AND ((f.correct = 0) <> (s.id IS NOT NULL) OR f.used = (s.id IS NOT NULL))
    ) AS wrong_retries,
    (SELECT count(*) FROM rollout_groups s
     JOIN rollout_groups f ON (f.run_id, f.step, f.slot, f.stage) = (s.run_id, s.step, s.slot, 1)
     WHERE s.stage = 2 AND (s.policy_prompt <> f.rollout_prompt
                            OR replace(s.policy_prompt, s.hint, '') <> s.policy_prompt
                            OR replace(s.rollout_prompt, s.hint, '') = s.rollout_prompt)
    ) AS misplaced_hints,
    (SELECT count(*) FROM rollouts r
     JOIN scored g ON g.id = r.group_id
     LEFT JOIN expected e ON e.id = r.id
     WHERE abs(r.advantage - e.advantage) > 1e-9
        OR (NOT g.used AND r.advantage IS NOT NULL)
        OR (g.used AND r.advantage IS NULL AND r.finish_reason <> 'length')
    ) AS wrong_advantages
