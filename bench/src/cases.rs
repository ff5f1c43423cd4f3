//! The workloads: which function of `programs/` to call, on what, and beside which peers.

use crate::peers::Peer;

/// One workload.
#[derive(Clone)]
pub struct Case {
    pub name: &'static str,
    /// The stem of its file in `programs/`.
    pub file: &'static str,
    pub function: &'static str,
    /// A tuple of arguments, as an expression in the size `n` that means the same in Gridlet and in Python.
    pub inputs: &'static str,
    /// What to compare, as an expression in the function's `arguments` and its result `out`.
    pub result: &'static str,
    pub size: u64,
    /// A size that takes no time, for timing compiles and for machines without a GPU.
    pub small: u64,
    /// The fewest bytes that it must move at its full size, if memory is what limits it.
    pub traffic: Option<u64>,
    /// How far results may differ, relative to their size.
    pub tolerance: f64,
    pub peers: Vec<Peer>,
    /// Whether Numba's simulator has its features, and runs its small size in seconds.
    pub simulates: bool,
    /// The plain kernel that a Numba user would write for it.
    pub plain: Option<&'static str>,
}

const M: u64 = 1 << 20;
const G: u64 = 1 << 30;
const EXACT: f64 = 1e-9;

const FLOATS: &str = "(uniform(n, float32, 1),)";
const TWO_FLOATS: &str = "(uniform(n, float32, 1), uniform(n, float32, 2))";
const BYTES: &str = "(uniform(n, uint8, 1, 0, 256),)";
const SQUARE: &str = "(uniform((n, n), float32, 1),)";
const TWO_SQUARES: &str = "(uniform((n, n), float32, 1), uniform((n, n), float32, 2))";
const SQUARE_AND_OUT: &str = "(uniform((n, n), float32, 1), zeros((n, n), float32))";

/// Plain kernels with one thread for each element.
pub fn kernels() -> Vec<Case> {
    let plain = |name, inputs, size, small| Case { inputs, ..program(name, size, small) }.in_c();
    let blend = "(uniform(n, uint8, 1, 0, 256), uniform(n, uint8, 2, 0, 256), zeros(n, uint8))";
    let matmul = "(uniform((n, n), float32, 1), uniform((n, n), float32, 2), zeros((n, n), float32))";
    let histogram = "(uniform(n, uint8, 1, 0, 256), zeros(256, int32))";
    vec![
        plain("saxpy", "(float32(2.5), uniform(n, float32, 1), uniform(n, float32, 2))", 256 * M, 1000).moves(3 * G),
        plain("blend", blend, 256 * M, 1000).moves(768 * M).within(EXACT),
        plain("gelu", "(uniform(n, float32, 1, -3, 3), zeros(n, float32))", 256 * M, 1000).moves(2 * G),
        plain("transpose", SQUARE_AND_OUT, 16384, 30).moves(2 * G),
        plain("stencil", SQUARE_AND_OUT, 16384, 30).moves(2 * G),
        Case { result: "positions(arguments[0])", ..plain("records", "(particles(n), float32(0.5))", 16 * M, 200) },
        plain("matmul", matmul, 4096, 32),
        Case { inputs: FLOATS, result: "out", ..program("reduce", 256 * M, 1000) }.moves(G),
        Case { inputs: histogram, ..program("histogram", 256 * M, 1000) }.within(EXACT),
    ]
}

/// Whole Numba programs.
pub fn programs() -> Vec<Case> {
    vec![
        program("asian_option", 65536, 8).within(1e-3),
        program("attention", 8192, 64).in_c(),
        program("black_scholes", 64 * M, 500).in_c(),
        program("chacha", 8 * M, 16).in_c().within(EXACT),
        program("cholesky", 32768, 2),
        program("convolution", 4096, 12).within(EXACT),
        program("edit_distance", M, 16).within(EXACT),
        program("fft", 131072, 2),
        program("kmeans", 16 * M, 300),
        Case { result: "arguments[0]", ..program("laplace", 2048, 16) },
        program("lattice_boltzmann", 4096, 12),
        program("life", 8192, 16).within(EXACT),
        program("mandelbrot", 4096, 32).within(1e-5),
        program("nbody", 32768, 128).in_c().within(1e-3),
        Case { simulates: false, ..program("radix_sort", 16 * M, 8192) }.within(EXACT),
        program("ray_tracer", 4096, 32).within(1e-3),
        Case { simulates: false, ..program("sparse_product", M, 16) },
    ]
}

/// The work of the plain kernels, and more of its kind, as array code.
pub fn arrays() -> Vec<Case> {
    let two_bytes = "(uniform(n, uint8, 1, 0, 256), uniform(n, uint8, 2, 0, 256))";
    let records = Case { result: "positions(arguments[0])", peers: Vec::new(), ..program("records", 16 * M, 200) };
    let by_field = Case { function: "run_by_field", inputs: "(soa(particles(n)),)", ..records };
    vec![
        saxpy("saxpy", TWO_FLOATS, 256 * M).moves(3 * G).beside("saxpy"),
        array("blend", "blend", two_bytes, 256 * M).moves(768 * M).within(EXACT).beside("blend"),
        array("gelu", "gelu", "(uniform(n, float32, 1, -3, 3),)", 256 * M).moves(2 * G).beside("gelu"),
        array("sum", "total", FLOATS, 256 * M).moves(G).beside("reduce"),
        array("cumulative sum", "running_total", FLOATS, 256 * M).moves(2 * G).within(1e-3),
        array("histogram", "histogram", BYTES, 256 * M).moves(256 * M).within(EXACT),
        array("transpose", "transpose", SQUARE, 16384).moves(2 * G).beside("transpose"),
        array("stencil", "stencil", SQUARE, 16384).moves(2 * G).beside("stencil"),
        array("softmax, rows of 4096", "softmax", "(uniform((n, 4096), float32, 1),)", 65536).moves(2 * G),
        by_field.moves(576 * M).beside("records"),
        array("matrix product", "product", TWO_SQUARES, 4096),
    ]
}

/// Array code on other sizes, types and shapes, and whole programs.
pub fn wide() -> Vec<Case> {
    let doubles = "(uniform(n, float64, 1), uniform(n, float64, 2))";
    let halves = "(uniform(n, float16, 1), uniform(n, float16, 2))";
    let shorts = "(uniform(n, int16, 1, 0, 300), uniform(n, int16, 2, 0, 300))";
    let broadcast = "(uniform((n, n), float32, 1), uniform(n, float32, 2), uniform(n, float32, 3))";
    let narrow = "(uniform((n, 16), float32, 1),)";
    let layer = "(uniform((n, 768), float32, 1), uniform(768, float32, 2), uniform(768, float32, 3))";
    let clusters = "(uniform((n, 8), float32, 1), uniform((16, 8), float32, 2))";
    let clouds = "(uniform((n, 3), float32, 1), uniform((1000, 3), float32, 2))";
    let places = "(uniform(n, float64, 1), uniform(n, float64, 2), uniform(n, float64, 3), uniform(n, float64, 4))";
    let bodies = "(uniform((n, 3), float32, 1), uniform(n, float32, 2))";
    let logits = "(uniform((n, 1000), float32, 1), uniform(n, int32, 2, 0, 1000))";
    let vectors = "(uniform((n, 384), float32, 1), uniform((n, 384), float32, 2))";
    let images = "(uniform((n, 3, 224, 224), uint8, 1, 0, 256),)";
    let samples = "(uniform((n, 2), float32, 1), uniform((7001, 2), float32, 2))";
    let scattered = "(uniform(n, float32, 1), uniform(n, int32, 2, 0, n))";
    vec![
        saxpy("saxpy, odd length", TWO_FLOATS, 64 * M + 3).moves(768 * M),
        saxpy("saxpy, float64", doubles, 32 * M).moves(768 * M),
        saxpy("saxpy, float16", halves, 128 * M).moves(768 * M).within(2e-3),
        array("clip, int16", "clipped_difference", shorts, 128 * M).moves(768 * M).within(EXACT),
        array("unaligned slices", "shifted_sum", TWO_FLOATS, 64 * M).moves(768 * M),
        array("strided slices", "every_other", FLOATS, 128 * M).moves(768 * M),
        array("row and column broadcast", "scale_and_shift", broadcast, 8191).moves(512 * M),
        array("a + b.T, odd size", "add_transposed", TWO_SQUARES, 8191).moves(768 * M),
        array("softmax, rows of 10", "softmax", "(uniform((n, 10), float32, 1),)", 6 * M).moves(480 * M),
        array("softmax, rows of 1001", "softmax", "(uniform((n, 1001), float32, 1),)", 65536).moves(500 * M),
        array("softmax, rows of 131072", "softmax", "(uniform((n, 131072), float32, 1),)", 512).moves(512 * M),
        array("column sums, square", "column_sums", SQUARE, 8192).moves(256 * M),
        array("column sums, 16 columns", "column_sums", narrow, 4 * M).moves(256 * M),
        array("row sums, square", "second_axis_sums", SQUARE, 8192).moves(256 * M),
        array("row sums, rows of 3", "second_axis_sums", "(uniform((n, 3), float32, 1),)", 16 * M).moves(256 * M),
        array("middle axis sums", "second_axis_sums", "(uniform((n, 300, 100), float32, 1),)", 2237).moves(256 * M),
        array("row argmax", "row_argmax", SQUARE, 8192).moves(256 * M).within(EXACT),
        array("variance", "variance", FLOATS, 64 * M).moves(256 * M),
        array("distance", "distance", TWO_FLOATS, 64 * M).moves(512 * M),
        array("cumulative row sums", "running_row_totals", SQUARE, 8192).moves(512 * M),
        array("histogram, 2 bins hit", "histogram", "(uniform(n, uint8, 1, 0, 1.1),)", 64 * M).within(EXACT),
        array("histogram, 65536 bins", "histogram", "(uniform(n, int32, 1, 0, 65536),)", 64 * M).within(EXACT),
        array("mask", "select", FLOATS, 64 * M).moves(384 * M),
        array("gather", "gather", scattered, 16 * M),
        array("sort", "ordered", FLOATS, 16 * M),
        array("fused call, 1000 elements", "chain", TWO_FLOATS, 1000),
        array("layer normalisation", "layer_norm", layer, 65536).moves(384 * M),
        array("k-means step", "kmeans_step", clusters, M).within(1e-3),
        array("heat solver, 20 steps", "heat", SQUARE, 8192),
        array("standardise", "standardise", FLOATS, 50_000_000).moves(600_000_000),
        array("periodic Laplacian", "periodic_laplacian", SQUARE, 7000).moves(392_000_000),
        array("RGB to grey", "grey", "(uniform((n, 3), uint8, 1, 0, 256),)", 100_000_000).moves(400_000_000),
        array("to polar pairs", "polar", TWO_FLOATS, 30_000_000).moves(480_000_000),
        array("log-sum-exp, rows of 5000", "log_sum_exp", "(uniform((n, 5000), float32, 1),)", 20_000)
            .moves(400_000_000),
        array("cumulative column sums", "running_column_totals", SQUARE, 7000).moves(392_000_000),
        array("2 × 2 max pooling", "max_pool", SQUARE, 10_000).moves(500_000_000),
        array("nearest of 1000 points", "nearest_distances", clouds, 100_000),
        array("Poisson solver, 50 steps", "poisson", "(uniform((n, n), float64, 1),)", 3001),
        array("a step of Life", "life_step", "(uniform((n, n), uint8, 1, 0, 2),)", 15_000).moves(450_000_000),
        array("arc distances", "arc_distance", places, 10_000_000).moves(400_000_000),
        array("n-body accelerations", "accelerations", bodies, 6000).within(1e-3),
        array("batch normalisation", "batch_norm", "(uniform((n, 64, 56, 56), float32, 1),)", 250).moves(602_112_000),
        array("cross-entropy", "cross_entropy", logits, 100_000).moves(400_000_000),
        array("7-point Laplacian", "laplacian_3d", "(uniform((n, n, n), float32, 1),)", 390).moves(470_000_000),
        array("channels last", "channels_last", images, 600).moves(451_584_000),
        array("cosine similarity", "cosine", vectors, 150_000).moves(460_800_000),
        array("drawdown of paths", "drawdown", "(uniform((n, 252), float32, 1, -1, 1),)", 400_000).moves(403_200_000),
        array("kernel density", "density", samples, 30_001),
    ]
}

/// Array code that was written after the schedules were tuned, at sizes that they were not tuned on.
pub fn untuned() -> Vec<Case> {
    let halves = "(uniform((n, 5120), float16, 1), uniform(5120, float16, 2))";
    let points = "(uniform((n, 3), float32, 1), uniform(3, float32, 2))";
    let groups = "(uniform(n, int32, 1, 0, 1000), uniform(n, float64, 2))";
    let doubles = "(uniform(n, float64, 1),)";
    let table = "(uniform((n, 150), float32, 1),)";
    vec![
        array("wave equation, 20 steps", "wave", SQUARE, 5000).within(1e-3),
        array("RMS normalisation, float16", "rms_norm", halves, 20_000).moves(409_600_000).within(2e-3),
        array("unit directions", "directions", points, 20_000_001).moves(480_000_000),
        array("Sobel edges", "sobel", SQUARE, 7500).moves(450_000_000),
        Case { small: 500, ..array("moving average", "moving_average", doubles, 30_000_000) }.moves(480_000_000),
        Case { small: 30_000, ..array("means of 1000 groups", "group_means", groups, 40_000_000) }.moves(480_000_000),
        array("scores of 150 columns", "standard_scores", table, 350_000).moves(630_000_000).within(1e-3),
        array("expected payoff", "expected_payoff", "(uniform(n, float32, 1, -3, 3),)", 90_000_000).moves(360_000_000),
    ]
}

/// The CPU device: array code beside Numba's parallel target, and kernels beside its simulator.
pub fn on_cpu() -> Vec<Case> {
    let compiled = [
        saxpy("saxpy", TWO_FLOATS, 32 * M),
        array("gelu", "gelu", FLOATS, 32 * M),
        array("distance", "distance", TWO_FLOATS, 32 * M).within(1e-2),
        array("stencil", "stencil", SQUARE, 4096),
    ];
    let simulated = [program("black_scholes", 4096, 500), program("life", 32, 16), program("nbody", 128, 128)];
    let compiled = compiled.map(|case| Case { peers: vec![Peer::NumbaCpu], ..case });
    compiled.into_iter().chain(simulated.map(|case| Case { peers: vec![Peer::Simulator], ..case })).collect()
}

fn program(name: &'static str, size: u64, small: u64) -> Case {
    Case {
        name,
        file: name,
        function: "run",
        inputs: "inputs(n)",
        result: "arguments[-1]",
        size,
        small,
        traffic: None,
        tolerance: 1e-4,
        peers: vec![Peer::NumbaCuda],
        simulates: true,
        plain: None,
    }
}

fn array(name: &'static str, function: &'static str, inputs: &'static str, size: u64) -> Case {
    let peers = vec![Peer::CuPy, Peer::Torch];
    Case { file: "arrays", function, inputs, result: "out", peers, ..program(name, size, 38) }
}

/// `y += 2.5 * x`, which leaves its result in `y`.
fn saxpy(name: &'static str, inputs: &'static str, size: u64) -> Case {
    Case { result: "arguments[-1]", ..array(name, "saxpy", inputs, size) }
}

impl Case {
    fn in_c(mut self) -> Case {
        self.peers.push(Peer::CudaC);
        self
    }

    fn moves(self, bytes: u64) -> Case {
        Case { traffic: Some(bytes), ..self }
    }

    fn within(self, tolerance: f64) -> Case {
        Case { tolerance, ..self }
    }

    fn beside(self, kernel: &'static str) -> Case {
        Case { plain: Some(kernel), ..self }
    }
}
