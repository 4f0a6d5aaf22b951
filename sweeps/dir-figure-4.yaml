# The DIR paper's Figure 4: accuracy on Office-Home by λ, where 0 is ERM.
data: shards/office-home
protocol: dir-paper
methods: [dir]
seeds: [0, 1, 2, 3, 4]
search: {method.lambda_reg: [0, 0.1, 0.3, 1, 3, 10]}
