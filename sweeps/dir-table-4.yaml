# The DIR paper's Table 4: PACS, with and without the generator's class term.
data: shards/pacs
protocol: dir-paper
seeds: [0, 1, 2, 3, 4]
search: {method.lambda_reg: [0.1, 1, 10]}
methods:
  - name: DIR (StarGAN)
    method: dir
    settings: {generator.method.lambda_class: 0}
  - name: DIR (C-StarGAN)
    method: dir
