// Attention for many rows, on a GPU. A work-group has 32 rows, and each team four of them. Both products go
// through tiles of 32 by 32 in local memory, and a work-item keeps 4 by 4 of each result in registers: 16
// multiplications for two loads. CHUNKS is the values' width.

#define OWN_KEYS 4

#include "attention.cl"

ATTENTION_KERNEL {
  // The queries by element, and then the weights by key. Each line has a vector of rows for each team.
  local float4 left[CHUNK * PITCH];
  // A chunk of each key, and then of each key's values.
  local float4 right[KEY_BLOCK * PITCH];
  local float4 shared[TEAMS * PITCH];
  const int member = get_local_id(0) % TEAM_SIZE;
  const int team = get_local_id(0) / TEAM_SIZE;
  Task task;
  find_task(p, get_group_id(0), 4 * TEAMS, AT(f), fault, ticket, &task);
  RowVector rows;
  find_rows(p, task.first_row + 4 * team, &rows);
  const int4 query_starts = offsets_of(p, &rows, kA, task.starts.s0);
  local float4* teammates = shared + team * PITCH;
  local float4* own_keys = right + 4 * team * PITCH + member;

  // A team's work-items have one peak, and a share of the total each.
  float4 peak;
  float4 total;
  start_softmax(p, &task, &rows, AT(e), member == 0, &peak, &total);
  float4 sums[CHUNKS][4];
  UNROLLED(chunk, CHUNKS) UNROLLED(x, 4) sums[chunk][x] = 0.0f;

  for (int block = task.begin; block < task.end; block += KEY_BLOCK) {
    float4 scores[OWN_KEYS];
    UNROLLED(j, OWN_KEYS) scores[j] = 0.0f;
    for (int column = 4 * member; column - 4 * member < p->depth; column += CHUNK) {
      barrier(CLK_LOCAL_MEM_FENCE);
      stage_queries(p, AT(a), query_starts, column, left + member * PITCH + team, PITCH);
      UNROLLED(i, 4) own_keys[i * PITCH] = KEY_COLUMNS(block + 4 * team + i, column);
      barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 2
      for (int i = 0; i < TEAM_SIZE; ++i) {
        float4 queries[4];
        UNROLLED(x, 4) queries[x] = left[(x * TEAM_SIZE + i) * PITCH + team];
        UNROLLED(j, OWN_KEYS) scores[j] = add_products(scores[j], queries, right[(member + j * TEAM_SIZE) * PITCH + i]);
      }
    }
    score(p, &task, &rows, AT(d), AT(e), block + member, TEAM_SIZE, scores);
    teammates[member] = most(most(scores[0], scores[1]), most(scores[2], scores[3]));
    barrier(CLK_LOCAL_MEM_FENCE);
    float4 highest = teammates[0];
    for (int i = 1; i < TEAM_SIZE; ++i) highest = most(highest, teammates[i]);
    const float4 factor = raise_peak(&peak, highest);
    total *= factor;
    UNROLLED(j, OWN_KEYS) {
      const float4 weights = exponential(scores[j] - center_of(peak));
      left[(member + j * TEAM_SIZE) * PITCH + team] = weights;
      total += weights;
    }

    UNROLLED(chunk, CHUNKS) {
      if (chunk > 0) barrier(CLK_LOCAL_MEM_FENCE);
      UNROLLED(i, 4) own_keys[i * PITCH] = VALUE_COLUMNS(block + 4 * team + i, chunk * CHUNK + 4 * member);
      barrier(CLK_LOCAL_MEM_FENCE);
      float4 terms[4] = {0.0f, 0.0f, 0.0f, 0.0f};
#pragma unroll 4
      for (int key = 0; key < KEY_BLOCK; ++key) {
        const float4 weights = left[key * PITCH + team];
        const float4 values = right[key * PITCH + member];
        terms[0] += weights * values.s0;
        terms[1] += weights * values.s1;
        terms[2] += weights * values.s2;
        terms[3] += weights * values.s3;
      }
      // A NaN may come from the values of a hidden key, which only the slower sum leaves out.
      if (any(isnan(terms[0] + terms[1] + terms[2] + terms[3]))) {
        UNROLLED(x, 4) terms[x] = 0.0f;
#pragma unroll 1
        for (int key = 0; key < KEY_BLOCK; ++key) add_weighed(terms, left[key * PITCH + team], right[key * PITCH + member]);
      }
      UNROLLED(x, 4) sums[chunk][x] = sums[chunk][x] * factor + terms[x];
    }
  }

  teammates[member] = total;
  barrier(CLK_LOCAL_MEM_FENCE);
  total = teammates[0];
  for (int i = 1; i < TEAM_SIZE; ++i) total += teammates[i];
  UNROLLED(chunk, CHUNKS) write_columns(p, &task, &rows, AT(y), chunk * CHUNK + 4 * member, sums[chunk], peak, total);
}
