//! The types that most handlers take and return.

use std::sync::Arc;

use crate::api::{ApiState, error::ApiError};

pub type Shared = axum::extract::State<Arc<ApiState>>;
pub type JsonResult<T> = Result<axum::Json<T>, ApiError>;
