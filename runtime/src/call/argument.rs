//! Rust values as the arguments of kernels and functions.
//!
//! A call first flattens its arguments into words and buffers on the stack. Their Rust type, with a few bytes for what
//! that type leaves open, then finds the compiled code; the program's own types are built only for a first call.

use std::borrow::Cow;
use std::sync::Arc;

use gridlet_ir::abi::ArgType;
use gridlet_ir::eval::word_from_bytes;
use gridlet_ir::{Scalar, StructNames, ViewType};
use smallvec::SmallVec;

use crate::array::{ArrayBase, Exclusive, Owned, Shared, Storage, check_rank};
use crate::item::inner_shape;
use crate::memory::Buffer;
use crate::{Device, Item, Result, Stream};

/// A value that can be passed to a kernel or a function.
///
/// | Rust | In the program |
/// | --- | --- |
/// | `bool`, sized integers, `f16`, `bf16`, `f32`, `f64`, `Complex<_>` | the scalar of that size |
/// | `usize`, `isize` | `int` |
/// | `&Array<T>`, `View<T>` | an array that may only be read |
/// | `&mut Array<T>`, `ViewMut<T>`, `Array<T>` | an array that may be written |
/// | a `#[derive(Record)]` struct, `[T; N]` | a copy, as a record or an array of fixed shape |
/// | a tuple, a `#[derive(Struct)]` struct | a tuple, a struct |
/// | `&str`, `Option<_>` | a string or `None`, which the function is compiled for |
///
/// # Safety
/// `flatten` must give a value of the type that `describe` gives. Use the derive macros.
pub unsafe trait Argument {
    #[doc(hidden)]
    fn describe(&self) -> Result<ArgType>;

    #[doc(hidden)]
    fn flatten<'a>(&'a self, flat: &mut Flat<'a>) -> Result<()>;
}

/// All the arguments of a call: a tuple of [`Argument`]s, such as `()`, `(&a,)` or `(&mut a, 0.5_f32)`. Parameters
/// past its end take their defaults.
#[diagnostic::on_unimplemented(note = "arguments are given as a tuple; write `(x,)` for a single one")]
pub trait Arguments: Argument {}

/// Arguments as the words that [`gridlet_ir::eval::Packing`] takes.
pub struct Flat<'a> {
    device: &'a Device,
    /// Where copies are made, if not on the thread's own stream.
    stream: Option<&'a Stream>,
    pub(crate) words: SmallVec<[u64; 128]>,
    pub(crate) views: SmallVec<[Lent<'a>; 24]>,
    /// What the arguments' types depend on beyond their Rust type.
    pub(crate) details: SmallVec<[u8; 32]>,
}

/// The memory of a view among the arguments.
pub(crate) struct Lent<'a> {
    pub buffer: Cow<'a, Arc<Buffer>>,
    pub writable: bool,
}

impl<'a> Flat<'a> {
    #[inline]
    pub(crate) fn new(device: &'a Device, stream: Option<&'a Stream>) -> Self {
        Self { device, stream, words: SmallVec::new(), views: SmallVec::new(), details: SmallVec::new() }
    }

    #[inline]
    fn array<T: Item, S: Storage>(&mut self, array: &'a ArrayBase<T, S>, writable: bool) -> Result<()> {
        let window = &array.window;
        self.words.push(window.address);
        window.shape.iter().for_each(|&extent| self.words.push(extent as u64));
        T::axes(&mut |extent, _| self.words.push(extent));
        window.strides.iter().for_each(|&stride| self.words.push(stride as u64));
        T::axes(&mut |_, stride| self.words.push(stride));
        if let Some(soa) = &window.soa {
            self.words.extend_from_slice(soa);
        }
        self.details
            .push(window.shape.len() as u8 | u8::from(window.aligned) << 6 | u8::from(window.soa.is_some()) << 7);
        self.views.push(Lent { buffer: Cow::Borrowed(array.buffer()), writable: writable && array.is_writable() });
        Ok(())
    }

    /// Records and Rust arrays are only handled through views, so the callee gets a copy in device memory.
    fn copy<T: Item>(&mut self, item: &T) -> Result<()> {
        let upload = || self.device.upload(std::slice::from_ref(item));
        let copy = self.stream.map_or_else(upload, |stream| self.device.with_lane(stream.lane.clone(), upload));
        let copy = copy?.pick(0, 0)?;
        self.words.extend(copy.region()?.window.words());
        self.views.push(Lent { buffer: Cow::Owned(copy.storage.0), writable: true });
        Ok(())
    }
}

/// A number's bytes as the evaluator holds them: one word, or two if it is complex.
#[inline]
pub(super) fn words_of(scalar: Scalar, bytes: &[u8]) -> impl Iterator<Item = u64> {
    let part = scalar.part().unwrap_or(scalar);
    bytes.chunks(part.size() as usize).map(move |bytes| word_from_bytes(part, bytes))
}

fn describe_array<T: Item, S: Storage>(array: &ArrayBase<T, S>) -> Result<ArgType> {
    let mut ty = array.window.view_type(T::element()?);
    ty.shape.extend(inner_shape::<T>().into_iter().map(Some));
    check_rank(ty.rank())?;
    Ok(ArgType::View(Arc::new(ty)))
}

/// The type of a derived struct.
pub fn structure(name: &str, fields: Vec<(&str, ArgType)>) -> ArgType {
    let (names, types): (Vec<_>, _) = fields.into_iter().map(|(name, ty)| (name.into(), ty)).unzip();
    ArgType::Tuple(types, Some(StructNames { name: name.into(), fields: names }))
}

// SAFETY: a scalar gives its words, and anything else the words of a view of the same fixed shape.
unsafe impl<T: Item> Argument for T {
    fn describe(&self) -> Result<ArgType> {
        if let Some(scalar) = T::SCALAR {
            return Ok(ArgType::Scalar(scalar));
        }
        let ty = ViewType::new(T::element()?, inner_shape::<T>().into_iter().map(Some).collect());
        check_rank(ty.rank())?;
        Ok(ArgType::View(Arc::new(ty)))
    }

    #[inline]
    fn flatten<'a>(&'a self, flat: &mut Flat<'a>) -> Result<()> {
        let Some(scalar) = T::SCALAR else { return flat.copy(self) };
        // SAFETY: scalars have no padding.
        let bytes = unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast::<u8>(), size_of::<T>()) };
        words_of(scalar, bytes).for_each(|word| flat.words.push(word));
        Ok(())
    }
}

macro_rules! arguments {
    ($(impl[$($generics:tt)*] $ty:ty: |$this:ident, $flat:ident| $describe:expr, $flatten:expr;)*) => {$(
        // SAFETY: each row below flattens what it describes.
        unsafe impl<$($generics)*> Argument for $ty {
            fn describe(&self) -> Result<ArgType> {
                let $this = self;
                $describe
            }

            #[inline]
            fn flatten<'a>(&'a self, $flat: &mut Flat<'a>) -> Result<()> {
                let $this = self;
                $flatten
            }
        }
    )*};
}

arguments! {
    impl[T: Item, S: Storage] &ArrayBase<T, S>: |array, flat| describe_array(array), flat.array(array, false);
    impl[T: Item, S: Storage] &mut ArrayBase<T, S>: |array, flat| describe_array(array), flat.array(array, true);
    impl[T: Item] ArrayBase<T, Owned>: |array, flat| describe_array(array), flat.array(array, true);
    impl[T: Item] ArrayBase<T, Shared<'_>>: |view, flat| describe_array(view), flat.array(view, false);
    impl[T: Item] ArrayBase<T, Exclusive<'_>>: |view, flat| describe_array(view), flat.array(view, true);
    impl[] isize: |_number, flat| Ok(ArgType::Int), {
        flat.words.push(*_number as u64);
        Ok(())
    };
    impl[] usize: |_number, flat| Ok(ArgType::Int), {
        let too_large = |_| crate::Error::Argument(format!("{_number} is too large for an `int`; pass a `u64`"));
        flat.words.push(i64::try_from(*_number).map_err(too_large)? as u64);
        Ok(())
    };
    impl[] &str: |text, flat| Ok(ArgType::Text((*text).into())), {
        flat.details.extend_from_slice(&text.len().to_le_bytes());
        flat.details.extend_from_slice(text.as_bytes());
        Ok(())
    };
    impl[A: Argument] Option<A>: |option, flat| option.as_ref().map_or(Ok(ArgType::None), A::describe), {
        flat.details.push(option.is_some().into());
        option.as_ref().map_or(Ok(()), |value| value.flatten(flat))
    };
    impl[A: Argument] Reborrowed<'_, A>: |inner, flat| inner.0.describe(), inner.0.flatten(flat);
}

/// Passes a tuple or a derived struct without giving it up, so that it can be passed again.
///
/// `kernel.launch(n, (Reborrowed(&mut state),))` may write the arrays that `state` may.
#[derive(Debug)]
pub struct Reborrowed<'a, A>(
    /// What is passed.
    pub &'a mut A,
);

macro_rules! tuples {
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => { tuples!(@one $first $($rest)*); tuples!($($rest)*); };
    (@one $($name:ident)*) => {
        impl<$($name: Argument),*> Arguments for ($($name,)*) {}

        #[allow(non_snake_case)]
        // SAFETY: both methods visit the same fields in the same order.
        unsafe impl<$($name: Argument),*> Argument for ($($name,)*) {
            fn describe(&self) -> Result<ArgType> {
                let ($($name,)*) = self;
                Ok(ArgType::Tuple(vec![$($name.describe()?),*], None))
            }

            #[inline]
            fn flatten<'a>(&'a self, _flat: &mut Flat<'a>) -> Result<()> {
                let ($($name,)*) = self;
                $($name.flatten(_flat)?;)*
                Ok(())
            }
        }
    };
}

tuples!(A B C D E F G H I J K L M N O P Q R S T U V W X);
